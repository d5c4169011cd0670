ckptd_library(checkpoint storage engines layouts formats reshard proto base)
