/* The tar parser, on the input as it is and with its checksums repaired, so that mutations of a
 * header get past the check. */
#include <stdio.h>
#include <string.h>

#include "formats/tar/block.h"
#include "tests/fuzz/fuzz.h"

static void repair_checksum(uint8_t *block)
{
    char *field = (char *)block + TAR_CHECKSUM.offset;
    unsigned sum = 0;

    memset(field, ' ', TAR_CHECKSUM.size);
    for (size_t i = 0; i < TAR_BLOCK_SIZE; i++)
        sum += block[i];
    snprintf(field, TAR_CHECKSUM.size, "%06o", sum & 0777777);
}

static void parse(struct bytes input)
{
    struct transcript parsed = {0};

    fuzz_parse(&parsed, FILE_TYPE_TAR, (struct bytes){0}, input);
    transcript_release(&parsed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer repaired = {0};
    struct error err;

    parse((struct bytes){data, size});
    fuzz_require(buffer_append(&repaired, data, size, &err), &err);
    for (size_t at = 0; at + TAR_BLOCK_SIZE <= size; at += TAR_BLOCK_SIZE) {
        if (data[at + TAR_MAGIC.offset] == 'u')
            repair_checksum(repaired.data + at);
    }
    parse(bytes_in(&repaired));
    buffer_release(&repaired);
    return 0;
}
