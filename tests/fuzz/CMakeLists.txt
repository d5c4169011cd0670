# fuzz_NAME.c is one target, with its seeds in corpus/NAME. With CKPTD_FUZZ it is a libFuzzer
# program; otherwise replay.c drives it. Either way ctest runs it once over each seed.
add_library(fuzz_support STATIC fuzz.c ../unit/formats/transcript.c ../unit/formats/oracle.c)
target_link_libraries(fuzz_support PUBLIC formats proto)

function(ckptd_fuzzer name)
    add_executable(fuzz_${name} fuzz_${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE fuzz_support ${ARGN})
    if(CKPTD_FUZZ)
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    else()
        target_sources(fuzz_${name} PRIVATE replay.c)
    endif()
    file(GLOB seeds CONFIGURE_DEPENDS corpus/${name}/*)
    if(NOT seeds)
        message(FATAL_ERROR "tests/fuzz/corpus/${name} holds no seed")
    endif()
    add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${seeds})
endfunction()

ckptd_fuzzer(ckpt)
ckptd_fuzzer(safetensors)
ckptd_fuzzer(encrypted)
ckptd_fuzzer(tar)
