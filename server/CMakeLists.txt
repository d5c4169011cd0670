file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(server STATIC ${sources})
target_link_libraries(server PUBLIC api)

add_executable(ckptd main.c)
target_link_libraries(ckptd PRIVATE server)
target_compile_definitions(ckptd PRIVATE CKPTD_VERSION="${PROJECT_VERSION}")
set_target_properties(ckptd PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

install(TARGETS ckptd)
install(FILES ckptd.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
