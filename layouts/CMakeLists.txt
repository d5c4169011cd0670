ckptd_library(layouts reshard proto base)
