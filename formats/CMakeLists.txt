# The tests compare the .ckpt parser with the code that protobuf-c generates.
ckptd_library(formats base proto PkgConfig::DEFLATE PkgConfig::YAML)
