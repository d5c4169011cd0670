cmake_minimum_required(VERSION 3.20)
project(ckptd VERSION 0.2.0 DESCRIPTION "Checkpoint storage service" LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
# Assertions guard against serving wrong values, so they stay on in every build.
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
set(CMAKE_C_FLAGS_RELEASE "-O2")

option(CKPTD_TESTS "Build the C tests; needs cmocka" OFF)
option(CKPTD_FUZZ "Build the libFuzzer targets; needs clang" OFF)
option(CKPTD_WERROR "Treat warnings as errors" OFF)
set(CKPTD_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wvla
                    -fstack-protector-strong)
if(CKPTD_WERROR)
    add_compile_options(-Werror)
endif()
if(CKPTD_SANITIZE)
    add_compile_options(-fsanitize=${CKPTD_SANITIZE} -fno-sanitize-recover=all
                        -fno-omit-frame-pointer -O1)
    add_link_options(-fsanitize=${CKPTD_SANITIZE})
endif()
if(CKPTD_FUZZ)
    add_compile_options(-fsanitize=fuzzer-no-link)
endif()
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/Folders.cmake)

foreach(folder base proto reshard codecs formats layouts engines storage checkpoint api server bench)
    add_subdirectory(${folder})
endforeach()
include(cmake/Packaging.cmake)

if(CKPTD_TESTS OR CKPTD_FUZZ)
    enable_testing()
    add_subdirectory(tests)
endif()
