# The `codecs` row builds this when it needs it.
add_executable(codecs_driver EXCLUDE_FROM_ALL codecs_driver.c)
target_link_libraries(codecs_driver PRIVATE codecs)
# BitX's XOR is a plain loop, which only -O3 turns into vector code.
target_compile_options(codecs_driver PRIVATE -O3)
