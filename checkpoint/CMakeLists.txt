ckptd_library(checkpoint storage layouts formats reshard proto base)
