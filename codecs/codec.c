#include "codecs/codec.h"

#include <string.h>

#include "base/checked.h"
#include "base/endian.h"
#include "codecs/block.h"
#include "reshard/cast.h"

enum { BF16_SIZE = 2, F32_SIZE = 4, END_SIZE = sizeof(uint32_t) };

/* How the plain bytes of one object fall into blocks. */
struct blocking {
    enum codec_kind kind;
    struct element element;
    const struct bytes *bases;
    size_t whole_size; /* Of the whole elements. */
    size_t block_count;
};

/* Returns whether the arguments fit each other. */
static bool find_blocking(unsigned kind, unsigned dtype, size_t size, const struct bytes *bases,
                          struct blocking *out)
{
    if (dtype >= DTYPE_COUNT || size > FORMAT_MAX_SIZE)
        return false;
    *out = (struct blocking){.kind = kind, .element = format_element(dtype), .bases = bases};
    out->whole_size = size - size % out->element.width;
    out->block_count = (out->whole_size + FORMAT_BLOCK_SIZE - 1) / FORMAT_BLOCK_SIZE;
    if (kind == CODEC_DIFFERENCE)
        return bases && bases[0].size == size;
    if (kind == CODEC_CAST)
        return bases && dtype == DTYPE_BF16 && bases[0].size + bases[1].size == 2 * size;
    return kind == CODEC_PLANES;
}

/* Rounds `count` elements of a master that lies in two parts, from its byte `at`. */
static void round_master(const struct bytes *parts, size_t at, size_t count, uint8_t *out)
{
    cast_kernel *cast = cast_choose(DTYPE_F32, 0, DTYPE_BF16).run;

    while (count > 0) {
        bool in_first = at < parts[0].size;
        const uint8_t *from = in_first ? parts[0].data + at : parts[1].data + (at - parts[0].size);
        size_t run = in_first ? min_u64(count, (parts[0].size - at) / F32_SIZE) : count;
        uint8_t joined[F32_SIZE];

        if (run == 0) {
            size_t head = parts[0].size - at;

            memcpy(joined, from, head);
            memcpy(joined + head, parts[1].data, F32_SIZE - head);
            from = joined;
            run = 1;
        }
        cast(from, out, run);
        at += run * F32_SIZE;
        out += run * BF16_SIZE;
        count -= run;
    }
}

/* For CODEC_CAST, the block's base is made in `room`. */
static struct block find_block(const struct blocking *blocking, size_t index, uint8_t *room)
{
    size_t at = index * FORMAT_BLOCK_SIZE;
    size_t size = min_u64(FORMAT_BLOCK_SIZE, blocking->whole_size - at);
    struct block block = {blocking->element, size / blocking->element.width, NULL};

    if (blocking->kind == CODEC_DIFFERENCE)
        block.base = blocking->bases[0].data + at;
    if (blocking->kind == CODEC_CAST) {
        round_master(blocking->bases, 2 * at, block.count, room);
        block.base = room;
    }
    return block;
}

int codec_encode(struct codec *codec, enum codec_kind kind, enum dtype dtype, struct bytes plain,
                 const struct bytes bases[CODEC_MAX_BASES], struct buffer *out, struct error *err)
{
    const uint8_t header[] = {FORMAT_VERSION, (uint8_t)kind, (uint8_t)dtype, 0};
    struct blocking blocking;
    uint8_t *rounded = NULL;
    size_t tail;

    if (!find_blocking(kind, dtype, plain.size, bases, &blocking))
        return error_set(err, ERROR_BAD_REQUEST, "codec %d cannot take %zu bytes with these bases",
                         (int)kind, plain.size);
    buffer_clear(out);
    if ((kind == CODEC_CAST &&
         workspace_rows(&codec->rounded, 1, FORMAT_BLOCK_SIZE, &rounded, err) < 0) ||
        buffer_append(out, header, sizeof header, err) < 0 ||
        format_append_u32(out, plain.size, err) < 0 ||
        buffer_append_fill(out, 0, blocking.block_count * END_SIZE, err) < 0)
        return -1;
    for (size_t i = 0; i < blocking.block_count; i++) {
        struct block block = find_block(&blocking, i, rounded);

        if (block_encode(codec, &block, plain.data + i * FORMAT_BLOCK_SIZE, out, err) < 0)
            return -1;
        endian_store_u32le(out->data + FORMAT_HEADER_SIZE + i * END_SIZE, (uint32_t)out->size);
    }
    tail = plain.size - blocking.whole_size;
    return buffer_append(out, tail ? plain.data + blocking.whole_size : NULL, tail, err);
}

int codec_decode(struct codec *codec, struct bytes encoded,
                 const struct bytes bases[CODEC_MAX_BASES], uint8_t *out, size_t size,
                 struct error *err)
{
    struct bytes rest = encoded;
    struct blocking blocking;
    const uint8_t *header, *ends;

    if (format_take(&rest, FORMAT_HEADER_SIZE, &header, err) < 0)
        return -1;
    if (header[0] != FORMAT_VERSION || header[3] != 0)
        return format_damaged(err, "has an unknown version");
    if (endian_load_u32le(header + 4) != size ||
        !find_blocking(header[1], header[2], size, bases, &blocking))
        return format_damaged(err, "has a header that does not fit its size or its bases");
    if (format_take(&rest, blocking.block_count * END_SIZE, &ends, err) < 0)
        return -1;
    for (size_t i = 0; i < blocking.block_count; i++) {
        uint8_t *to = out + i * FORMAT_BLOCK_SIZE;
        struct block block = find_block(&blocking, i, to);
        /* An end before the start wraps around to a size that is refused. */
        struct bytes own = {.size = endian_load_u32le(ends + i * END_SIZE) -
                                    (encoded.size - rest.size)};

        if (format_take(&rest, own.size, &own.data, err) < 0 ||
            block_decode(codec, &block, own, to, err) < 0)
            return -1;
    }
    if (rest.size != size - blocking.whole_size)
        return format_damaged(err, "has the wrong length");
    if (rest.size)
        memcpy(out + blocking.whole_size, rest.data, rest.size);
    return 0;
}
