# static/NAME.EXT becomes the symbol web_NAME_EXT, which web.c lists.
file(GLOB web_files CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/static/*)
foreach(web_file ${web_files})
    cmake_path(GET web_file FILENAME web_name)
    string(MAKE_C_IDENTIFIER web_${web_name} web_symbol)
    ckptd_embed(api ${web_symbol} ${web_file})
endforeach()
