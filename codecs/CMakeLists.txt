ckptd_library(codecs reshard base PkgConfig::ZSTD)
# The portable kernels are plain loops, which only -O3 turns into vector code.
if(NOT CKPTD_SANITIZE)
    set_source_files_properties(kernels_portable.c kernels_avx512.c PROPERTIES COMPILE_OPTIONS -O3)
endif()
