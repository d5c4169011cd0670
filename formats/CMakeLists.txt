ckptd_library(formats base PkgConfig::DEFLATE)
