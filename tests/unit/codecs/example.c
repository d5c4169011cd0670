#include "tests/unit/codecs/example.h"

#include <assert.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/endian.h"
#include "codecs/format.h"

static bool take_part(struct bytes *in, struct bytes *out)
{
    struct error err;

    return format_take_u32(in, UINT32_MAX, &out->size, &err) == 0 &&
           format_take(in, out->size, &out->data, &err) == 0;
}

/* `size` bytes of the endless repetition of `pattern`, from its byte `first`. */
static struct bytes repeated(struct bytes pattern, size_t first, size_t size)
{
    uint8_t *bytes = calloc(size ? size : 1, 1);

    assert(bytes);
    for (size_t at = 0, run; pattern.size && at < size; at += run) {
        size_t from = (first + at) % pattern.size;

        run = min_u64(pattern.size - from, size - at);
        memcpy(bytes + at, pattern.data + from, run);
    }
    return (struct bytes){bytes, size};
}

bool example_take(struct bytes *in, struct example *out)
{
    struct bytes encoded, base, plain;
    size_t size, first_size;

    if (!take_part(in, &encoded) || !take_part(in, &base) || !take_part(in, &plain) ||
        encoded.size < FORMAT_HEADER_SIZE || (size = endian_load_u32le(encoded.data + 4)) > 1 << 20)
        return false;
    out->kind = encoded.data[1];
    out->dtype = encoded.data[2];
    out->encoded = repeated(encoded, 0, encoded.size);
    out->plain = repeated(plain, 0, size);
    first_size = out->kind == CODEC_CAST ? size / 2 : size;
    out->bases[0] = repeated(base, 0, first_size);
    out->bases[1] = repeated(base, first_size, out->kind == CODEC_CAST ? 2 * size - first_size : 0);
    return true;
}

void example_release(struct example *example)
{
    free((void *)example->encoded.data);
    free((void *)example->plain.data);
    free((void *)example->bases[0].data);
    free((void *)example->bases[1].data);
}
