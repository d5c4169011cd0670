#include "codecs/block.h"

#include <string.h>

#include "codecs/gaps.h"
#include "codecs/grouped.h"
#include "codecs/planes.h"

enum {
    GAPS_SHARE = 25, /* Gaps are the smaller while at most one element in so many changed. */
    SAMPLE_RUNS = 64,
    SAMPLE_RUN = STREAM_SAMPLE_SIZE / SAMPLE_RUNS,
};

static float estimate_planes(uint8_t *const *planes, size_t plane_count, size_t count)
{
    float bits = 0;

    for (size_t i = 0; i < plane_count; i++)
        bits += stream_estimate(planes[i], count);
    return bits;
}

/* Copies short runs from all over the block, and returns the number of their elements. */
static size_t take_sample(const struct block *block, const uint8_t *elements, uint8_t *out)
{
    size_t width = block->element.width, step = (block->count / SAMPLE_RUNS - 1) | 1;

    if (block->count <= STREAM_SAMPLE_SIZE) {
        memcpy(out, elements, block->count * width);
        return block->count;
    }
    for (size_t run = 0; run < SAMPLE_RUNS; run++)
        memcpy(out + run * SAMPLE_RUN * width, elements + run * step * width, SAMPLE_RUN * width);
    return STREAM_SAMPLE_SIZE;
}

/* Chooses between BLOCK_GROUPED and BLOCK_PLANES by the entropy of a sample. */
static int choose_dense(struct codec *codec, const struct block *block, const uint8_t *plain,
                        enum block_method *out, struct error *err)
{
    const struct kernels *kernels = codec->streams.kernels;
    size_t width = block->element.width;
    uint8_t *samples[2], *planes[FORMAT_MAX_WIDTH + 2], **escapes = planes + width;
    struct block sample = {.element = block->element};
    float alone, against_base = 0;

    if (workspace_rows(&codec->runs, 2, STREAM_SAMPLE_SIZE * width, samples, err) < 0 ||
        workspace_rows(&codec->planes, width + 2, STREAM_SAMPLE_SIZE, planes, err) < 0)
        return -1;
    take_sample(block, plain, samples[0]);
    sample.count = take_sample(block, block->base, samples[1]);
    sample.base = samples[1];
    kernels->split(&sample, samples[0], planes);
    alone = estimate_planes(planes, width, sample.count);
    kernels->subtract(&sample, samples[0], planes);
    if (width > 1) {
        size_t escaped = kernels->escape(planes[width - 2], planes[width - 1], sample.count,
                                         escapes[0], escapes[1]);

        against_base += estimate_planes(escapes, 2, escaped) * (float)escaped / (float)sample.count;
    }
    against_base += estimate_planes(planes, width > 1 ? width - 1 : 1, sample.count);
    *out = against_base < alone ? BLOCK_GROUPED : BLOCK_PLANES;
    return 0;
}

static int append_method(struct buffer *out, enum block_method method, struct error *err)
{
    return buffer_append_fill(out, (uint8_t)method, 1, err);
}

static int append_compressed(struct codec *codec, const struct block *block, const uint8_t *plain,
                             struct buffer *out, struct error *err)
{
    enum block_method method = BLOCK_PLANES;

    if (block->base) {
        size_t most = block->count / GAPS_SHARE, changed;
        uint32_t *positions;
        uint8_t *room;

        if (workspace_rows(&codec->positions, 1, (most + KERNEL_SLACK) * sizeof *positions, &room,
                           err) < 0)
            return -1;
        positions = (void *)room;
        changed = codec->streams.kernels->find_changes(block, plain, most, positions);
        if (changed == 0)
            return append_method(out, BLOCK_UNCHANGED, err);
        if (changed <= most)
            return append_method(out, BLOCK_GAPS, err) < 0
                       ? -1
                       : gaps_encode(codec, block, plain, positions, changed, out, err);
        if (choose_dense(codec, block, plain, &method, err) < 0)
            return -1;
    }
    if (append_method(out, method, err) < 0)
        return -1;
    return method == BLOCK_GROUPED ? grouped_encode(codec, block, plain, out, err)
                                   : planes_encode(codec, block, plain, out, err);
}

int block_encode(struct codec *codec, const struct block *block, const uint8_t *plain,
                 struct buffer *out, struct error *err)
{
    size_t start = out->size, size = block->count * block->element.width;

    if (append_compressed(codec, block, plain, out, err) < 0)
        return -1;
    if (out->size - start <= size)
        return 0;
    out->size = start;
    return append_method(out, BLOCK_RAW, err) < 0 ? -1 : buffer_append(out, plain, size, err);
}

static int decode_by_method(struct codec *codec, const struct block *block, uint8_t method,
                            struct bytes *in, uint8_t *out, struct error *err)
{
    size_t size = block->count * block->element.width;
    const uint8_t *raw;

    if (method == BLOCK_RAW) {
        if (format_take(in, size, &raw, err) < 0)
            return -1;
        memcpy(out, raw, size);
        return 0;
    }
    if (method == BLOCK_PLANES)
        return planes_decode(codec, block, in, out, err);
    if (method > BLOCK_GROUPED || !block->base)
        return format_damaged(err, "holds a block of an unknown method");
    if (method == BLOCK_GROUPED)
        return grouped_decode(codec, block, in, out, err);
    if (out != block->base)
        memcpy(out, block->base, size);
    return method == BLOCK_GAPS ? gaps_decode(codec, block, in, out, err) : 0;
}

int block_decode(struct codec *codec, const struct block *block, struct bytes encoded, uint8_t *out,
                 struct error *err)
{
    const uint8_t *method;

    if (format_take(&encoded, 1, &method, err) < 0 ||
        decode_by_method(codec, block, *method, &encoded, out, err) < 0)
        return -1;
    return encoded.size ? format_damaged(err, "holds a block with bytes left over") : 0;
}
