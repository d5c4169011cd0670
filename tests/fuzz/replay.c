/* Runs a fuzz target once on each file named, for builds without libFuzzer. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/fuzz/fuzz.h"

static int replay(const char *path)
{
    FILE *file = fopen(path, "rb");
    struct buffer input = {0};
    uint8_t block[4096];
    struct error err;
    size_t size;

    if (!file) {
        perror(path);
        return -1;
    }
    while ((size = fread(block, 1, sizeof block, file)) > 0)
        fuzz_require(buffer_append(&input, block, size, &err), &err);
    fclose(file);
    fprintf(stderr, "%s\n", path);
    LLVMFuzzerTestOneInput((const uint8_t *)buffer_text(&input), input.size);
    buffer_release(&input);
    return 0;
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        if (replay(argv[i]) < 0)
            return EXIT_FAILURE;
    }
    return argc > 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
