ckptd_library(engines reshard base)
