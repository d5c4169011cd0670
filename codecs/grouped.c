#include "codecs/grouped.h"

#include "codecs/planes.h"

enum {
    EXPONENTS = 1 << 11, /* F64 has the most. */
    SAMPLE_SIZE = 512,
    TOP_GROUP_SHARE = 16, /* The last group gets at least one element in so many. */
};

static size_t symbol_plane(const struct block *block)
{
    return block->element.width == 1 ? 0 : block->element.width - 2;
}

/* Exponents thin out fast above the commonest and slowly below, so the groups hang from the top. */
static uint16_t choose_first_exponent(const struct block *block)
{
    size_t width = block->element.width, step = block->count / SAMPLE_SIZE | 1;
    size_t sampled = 0, above = 0, top = 0;
    uint16_t counts[EXPONENTS] = {0};

    for (size_t i = 0; i < block->count; i += step, sampled++) {
        const uint8_t *last = block->base + (i + 1) * width - 1;
        size_t magnitude = (size_t)(*last & 0x7f) << 8 | (width > 1 ? last[-1] : 0U);
        size_t exponent = magnitude >> block->element.exponent_shift;

        counts[exponent]++;
        top = exponent > top ? exponent : top;
    }
    while (top >= FORMAT_GROUPS && (above += counts[top]) * TOP_GROUP_SHARE < sampled)
        top--;
    return (uint16_t)(top < FORMAT_GROUPS ? 0 : top - (FORMAT_GROUPS - 1));
}

static int append_symbols(struct codec *codec, const struct block *block, const uint8_t *symbols,
                          struct buffer *out, struct error *err)
{
    uint16_t first = choose_first_exponent(block);
    uint8_t *groups, *starts[FORMAT_GROUPS], *ends[FORMAT_GROUPS];

    if (workspace_rows(&codec->positions, 1, block->count, &groups, err) < 0 ||
        workspace_rows(&codec->runs, FORMAT_GROUPS, block->count, starts, err) < 0 ||
        format_append_u32(out, first, err) < 0)
        return -1;
    for (size_t group = 0; group < FORMAT_GROUPS; group++)
        ends[group] = starts[group];
    codec->streams.kernels->find_groups(block, first, groups);
    codec->streams.kernels->deal(symbols, groups, block->count, ends);
    for (size_t group = 0; group < FORMAT_GROUPS; group++) {
        size_t count = (size_t)(ends[group] - starts[group]);

        if (format_append_u32(out, count, err) < 0 ||
            stream_append(&codec->streams, starts[group], count, out, err) < 0)
            return -1;
    }
    return 0;
}

int grouped_encode(struct codec *codec, const struct block *block, const uint8_t *plain,
                   struct buffer *out, struct error *err)
{
    const struct kernels *kernels = codec->streams.kernels;
    size_t width = block->element.width, low = symbol_plane(block), escaped;
    uint8_t *planes[FORMAT_MAX_WIDTH + 2], **escapes = planes + width;

    if (workspace_rows(&codec->planes, width + 2, block->count, planes, err) < 0)
        return -1;
    kernels->subtract(block, plain, planes);
    if (width == 1)
        return append_symbols(codec, block, planes[0], out, err);
    escaped = kernels->escape(planes[low], planes[low + 1], block->count, escapes[0], escapes[1]);
    if (append_symbols(codec, block, planes[low], out, err) < 0 ||
        format_append_u32(out, escaped, err) < 0 ||
        planes_append(codec, escapes, 2, escaped, out, err) < 0)
        return -1;
    return planes_append(codec, planes, low, block->count, out, err);
}

static int take_symbols(struct codec *codec, const struct block *block, struct bytes *in,
                        uint8_t *symbols, struct error *err)
{
    const uint8_t *next[FORMAT_GROUPS], *ends[FORMAT_GROUPS];
    uint8_t *groups, *runs;
    size_t first, taken = 0;

    /* The runs lie end to end. With a wrong base, the last could be read for a whole block. */
    if (workspace_rows(&codec->runs, 1, 2 * block->count, &runs, err) < 0 ||
        workspace_rows(&codec->positions, 1, block->count, &groups, err) < 0 ||
        format_take_u32(in, EXPONENTS - 1, &first, err) < 0)
        return -1;
    for (size_t group = 0; group < FORMAT_GROUPS; group++) {
        size_t count;

        if (format_take_u32(in, block->count - taken, &count, err) < 0 ||
            stream_take(&codec->streams, in, count, runs + taken, NULL, err) < 0)
            return -1;
        next[group] = runs + taken;
        taken += count;
        ends[group] = runs + taken;
    }
    codec->streams.kernels->find_groups(block, (uint16_t)first, groups);
    codec->streams.kernels->collect(next, groups, block->count, symbols);
    for (size_t group = 0; group < FORMAT_GROUPS; group++) {
        if (next[group] != ends[group])
            return format_damaged(err, "does not fit its base");
    }
    return 0;
}

/* Turns the symbols in `low` into the two top planes. */
static int take_escapes(struct codec *codec, size_t count, struct bytes *in, uint8_t *low,
                        uint8_t *high, struct error *err)
{
    uint8_t *escapes[2];
    size_t escaped;

    if (workspace_rows(&codec->runs, 2, count, escapes, err) < 0 ||
        format_take_u32(in, count, &escaped, err) < 0 ||
        planes_take(codec, in, 2, escaped, escapes, NULL, err) < 0)
        return -1;
    if (codec->streams.kernels->unescape(escapes[0], escapes[1], count, low, high) != escaped)
        return format_damaged(err, "holds escapes that do not match their symbols");
    return 0;
}

int grouped_decode(struct codec *codec, const struct block *block, struct bytes *in, uint8_t *out,
                   struct error *err)
{
    size_t width = block->element.width, low = symbol_plane(block);
    uint8_t *rooms[FORMAT_MAX_WIDTH];
    const uint8_t *planes[FORMAT_MAX_WIDTH];

    if (workspace_rows(&codec->planes, width, block->count, rooms, err) < 0 ||
        take_symbols(codec, block, in, rooms[low], err) < 0 ||
        (width > 1 && take_escapes(codec, block->count, in, rooms[low], rooms[low + 1], err) < 0) ||
        planes_take(codec, in, low, block->count, rooms, planes, err) < 0)
        return -1;
    for (size_t plane = low; plane < width; plane++)
        planes[plane] = rooms[plane];
    codec->streams.kernels->add(block, planes, out);
    return 0;
}
