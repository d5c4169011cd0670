# ckptd_library(NAME DEPENDENCY...) makes the calling folder one static library.
function(ckptd_library name)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
    add_library(${name} STATIC ${sources})
    target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

# ckptd_embed(TARGET SYMBOL FILE) compiles a file into the target, which then declares
#     extern const unsigned char SYMBOL[];   (a NUL follows the content)
#     extern const size_t SYMBOL_size;
function(ckptd_embed target symbol file)
    set(output ${CMAKE_CURRENT_BINARY_DIR}/embedded_${symbol}.c)
    cmake_path(ABSOLUTE_PATH file)
    add_custom_command(
        OUTPUT ${output}
        COMMAND ${CMAKE_COMMAND} -DSYMBOL=${symbol} -DINPUT=${file} -DOUTPUT=${output}
                -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
        DEPENDS ${file} ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
        VERBATIM)
    target_sources(${target} PRIVATE ${output})
endfunction()
