# Each NAME.proto becomes "proto/NAME.pb-c.h".
file(GLOB schemas CONFIGURE_DEPENDS *.proto)
set(generated)
foreach(schema ${schemas})
    cmake_path(GET schema STEM stem)
    set(outputs ${CMAKE_CURRENT_BINARY_DIR}/${stem}.pb-c.c ${CMAKE_CURRENT_BINARY_DIR}/${stem}.pb-c.h)
    add_custom_command(
        OUTPUT ${outputs}
        COMMAND ${PROTOC} --plugin=${PROTOC_GEN_C} --proto_path=${CMAKE_CURRENT_SOURCE_DIR}
                --c_out=${CMAKE_CURRENT_BINARY_DIR} ${schema}
        DEPENDS ${schema}
        VERBATIM)
    list(APPEND generated ${outputs})
endforeach()

add_library(proto STATIC ${generated})
target_link_libraries(proto PUBLIC PkgConfig::PROTOBUF_C)
