#include "codecs/gaps.h"

#include <string.h>

#include "codecs/planes.h"

enum { LONG_GAP = 255 };

/* With a constant size, each memcpy is one move. */
static inline void copy_element(uint8_t *to, const uint8_t *from, size_t width)
{
    if (width == 2)
        memcpy(to, from, 2);
    else if (width == 4)
        memcpy(to, from, 4);
    else if (width == 8)
        memcpy(to, from, 8);
    else
        *to = *from;
}

static void gather(const uint8_t *elements, size_t width, const uint32_t *positions, size_t count,
                   uint8_t *out)
{
    for (size_t i = 0; i < count; i++)
        copy_element(out + i * width, elements + positions[i] * width, width);
}

static size_t most_gaps(const struct block *block, size_t changed)
{
    return changed + block->count / LONG_GAP;
}

static size_t write_gaps(const uint32_t *positions, size_t changed, uint8_t *gaps)
{
    size_t length = 0, next = 0;

    for (size_t i = 0; i < changed; i++) {
        size_t gap = positions[i] - next;

        for (; gap >= LONG_GAP; gap -= LONG_GAP)
            gaps[length++] = LONG_GAP;
        gaps[length++] = (uint8_t)gap;
        next = positions[i] + (size_t)1;
    }
    return length;
}

/* `positions` has room for `length`. Returns whether the gaps give `changed` of the elements. */
static bool read_gaps(const struct block *block, const uint8_t *gaps, size_t length, size_t changed,
                      uint32_t *positions)
{
    size_t found = 0, next = 0;

    for (size_t i = 0; i < length; i++) {
        bool is_change = gaps[i] != LONG_GAP;

        positions[found] = (uint32_t)(next + gaps[i]);
        next += (size_t)gaps[i] + is_change;
        found += is_change;
    }
    return found == changed && next <= block->count;
}

int gaps_encode(struct codec *codec, const struct block *block, const uint8_t *plain,
                const uint32_t *positions, size_t changed, struct buffer *out, struct error *err)
{
    enum { GAPS, VALUES, BASES, ROW_COUNT };
    size_t width = block->element.width, length;
    uint8_t *rows[ROW_COUNT], *planes[FORMAT_MAX_WIDTH];

    if (workspace_rows(&codec->runs, ROW_COUNT, most_gaps(block, changed) * width, rows, err) < 0 ||
        workspace_rows(&codec->planes, width, changed, planes, err) < 0)
        return -1;
    length = write_gaps(positions, changed, rows[GAPS]);
    gather(plain, width, positions, changed, rows[VALUES]);
    gather(block->base, width, positions, changed, rows[BASES]);
    codec->streams.kernels->subtract(&(struct block){block->element, changed, rows[BASES]},
                                     rows[VALUES], planes);
    if (format_append_u32(out, changed, err) < 0 || format_append_u32(out, length, err) < 0 ||
        stream_append(&codec->streams, rows[GAPS], length, out, err) < 0)
        return -1;
    return planes_append(codec, planes, width, changed, out, err);
}

int gaps_decode(struct codec *codec, const struct block *block, struct bytes *in, uint8_t *out,
                struct error *err)
{
    size_t width = block->element.width, changed, length;
    uint8_t *run, *listed, *rooms[FORMAT_MAX_WIDTH];
    const uint8_t *gaps, *planes[FORMAT_MAX_WIDTH];
    uint32_t *positions;

    if (format_take_u32(in, block->count, &changed, err) < 0 ||
        format_take_u32(in, most_gaps(block, changed), &length, err) < 0 ||
        workspace_rows(&codec->runs, 1, length * width, &run, err) < 0 ||
        workspace_rows(&codec->positions, 1, length * sizeof *positions, &listed, err) < 0 ||
        workspace_rows(&codec->planes, width, changed, rooms, err) < 0 ||
        stream_take(&codec->streams, in, length, run, &gaps, err) < 0)
        return -1;
    positions = (void *)listed;
    if (!read_gaps(block, gaps, length, changed, positions))
        return format_damaged(err, "holds gaps that do not fit their block");
    if (planes_take(codec, in, width, changed, rooms, planes, err) < 0)
        return -1;
    gather(out, width, positions, changed, run);
    codec->streams.kernels->add(&(struct block){block->element, changed, run}, planes, run);
    for (size_t i = 0; i < changed; i++)
        copy_element(out + positions[i] * width, run + i * width, width);
    return 0;
}
