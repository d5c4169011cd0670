ckptd_library(reshard base)
