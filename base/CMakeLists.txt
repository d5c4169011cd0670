ckptd_library(base Threads::Threads PkgConfig::CRYPTO PkgConfig::XXHASH PkgConfig::JANSSON m)
