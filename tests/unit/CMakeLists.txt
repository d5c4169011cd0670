# FOLDER/test_NAME.c is one cmocka program, FOLDER_NAME, linked with that source folder's library.
# Every other C file of FOLDER is support that its tests share.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

foreach(folder base reshard formats layouts engines storage checkpoint api server)
    file(GLOB programs CONFIGURE_DEPENDS ${folder}/test_*.c)
    file(GLOB support CONFIGURE_DEPENDS ${folder}/*.c)
    list(FILTER support EXCLUDE REGEX "/test_[^/]*$")
    set(libraries ${folder} PkgConfig::CMOCKA)
    if(support)
        add_library(${folder}_support STATIC ${support})
        target_link_libraries(${folder}_support PUBLIC ${libraries})
        set(libraries ${folder}_support)
    endif()
    foreach(program ${programs})
        cmake_path(GET program STEM stem)
        string(REGEX REPLACE "^test" ${folder} name ${stem})
        add_executable(${name} ${program})
        target_link_libraries(${name} PRIVATE ${libraries})
        add_test(NAME ${name} COMMAND ${name})
    endforeach()
endforeach()

ckptd_embed(api_error_table docs_api_md ${PROJECT_SOURCE_DIR}/docs/api.md)
