#include <assert.h>
#include <string.h>

#include "base/checked.h"
#include "reshard/gather_tree.h"
#include "reshard/transpose.h"

enum {
    WIDEST_ELEMENT = 16,
    CACHE_LINE = 64,
    COPY_PREFETCH_BYTES = 4096,
    /* A tile has this many runs of this many bytes. A line between runs keeps them in the cache. */
    TILE_RUNS = 32,
    TILE_RUN_SIZE = 512,
    TILE_STRIDE = TILE_RUN_SIZE + CACHE_LINE,
};

/* A range of the result falls into a few boxes, each of one source or of zeros. */
struct box {
    size_t source;
    uint64_t from, to;       /* Where it starts in the source and in the range. */
    uint64_t run;            /* Its extent on the last level. */
    const uint64_t *rows;    /* Its extent on each upper level. */
    const uint64_t *strides; /* The source's, for each level. */
};

struct walk {
    const struct gather *gather;
    /* For each level, the rows or units in hand, counted from the start of their band. */
    uint64_t first[LIMIT_DIMS], rows[LIMIT_DIMS];
    int (*take)(void *taker, const struct box *box);
    void *taker;
};

static const struct gather_band *find_band(struct gather_node node, uint64_t position)
{
    size_t low = 0, high = node.count;

    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        if (node.bands[middle].start <= position)
            low = middle;
        else
            high = middle;
    }
    return &node.bands[low];
}

static int walk_runs(struct walk *walk, struct gather_node node, uint64_t offset, uint64_t size,
                     uint64_t to)
{
    for (const struct gather_band *band = find_band(node, offset); size > 0; band++) {
        uint64_t skip = offset - band->start, run = min_u64(size, band->length - skip);
        struct box box = {band->source, band->offset, to, run, walk->rows, band->strides};

        walk->first[walk->gather->levels - 1] = skip;
        for (uint32_t i = 0; band->source != GATHER_ZEROS && i < walk->gather->levels; i++)
            box.from += walk->first[i] * band->strides[i];
        if (walk->take(walk->taker, &box) < 0)
            return -1;
        offset += run;
        to += run;
        size -= run;
    }
    return 0;
}

static int take_zeros(struct walk *walk, uint32_t level, uint64_t size, uint64_t to)
{
    struct box box = {.source = GATHER_ZEROS, .to = to, .run = size, .rows = walk->rows};

    for (; level + 1 < walk->gather->levels; level++)
        walk->rows[level] = 1;
    return walk->take(walk->taker, &box);
}

/* Each band gives at most a partial row, a block of whole rows, and another partial row. */
static int walk_node(struct walk *walk, struct gather_node node, uint32_t level, uint64_t offset,
                     uint64_t size, uint64_t to)
{
    if (level + 1 == walk->gather->levels)
        return walk_runs(walk, node, offset, size, to);

    const uint64_t stride = walk->gather->strides[level];
    const struct gather_band *band = find_band(node, offset / stride);

    while (size > 0) {
        uint64_t skip = offset % stride, band_end = (band->start + band->length) * stride;
        uint64_t taken = min_u64(size, band_end - offset);
        int rc;

        if (band->child.count == 0) {
            rc = take_zeros(walk, level, taken, to);
        } else {
            uint64_t per_row = min_u64(taken, stride - skip);

            walk->first[level] = offset / stride - band->start;
            walk->rows[level] = per_row == stride ? taken / stride : 1;
            taken = per_row * walk->rows[level];
            rc = walk_node(walk, band->child, level + 1, skip, per_row, to);
        }
        if (rc < 0)
            return -1;
        offset += taken;
        to += taken;
        size -= taken;
        band += offset == band_end;
    }
    return 0;
}

static int walk_range(const struct gather *gather, uint64_t offset, uint64_t size,
                      int (*take)(void *taker, const struct box *box), void *taker)
{
    struct walk walk = {.gather = gather, .take = take, .taker = taker};

    assert(offset <= gather->units && size <= gather->units - offset);
    return size > 0 ? walk_node(&walk, gather->root, 0, offset, size, 0) : 0;
}

/* The end of the last run of a box, in its source. */
static uint64_t box_end(const struct gather *gather, const struct box *box)
{
    uint64_t end = box->from + (box->run - 1) * box->strides[gather->levels - 1] + 1;

    for (uint32_t i = 0; i + 1 < gather->levels; i++)
        end += (box->rows[i] - 1) * box->strides[i];
    return end;
}

struct reader {
    const struct gather *gather;
    uint8_t *out;
    gather_window *open_window;
    void *context;
    struct error *err;
    size_t source; /* Of the window. */
    uint64_t window_start;
    struct bytes window;
    uint64_t end; /* Of the box in hand, in bytes of its source. */
};

/* The bytes at hand from `offset` on, in the source of the box in hand. */
static int look(struct reader *r, uint64_t offset, struct bytes *out)
{
    if (offset < r->window_start || offset - r->window_start >= r->window.size) {
        if (r->open_window(r->context, r->source, offset, r->end - offset, &r->window, r->err) < 0)
            return -1;
        assert(r->window.size > 0);
        r->window_start = offset;
    }
    offset -= r->window_start;
    *out = (struct bytes){r->window.data + offset, r->window.size - offset};
    return 0;
}

static int copy_bytes(struct reader *r, uint64_t from, uint8_t *out, size_t size)
{
    while (size > 0) {
        struct bytes in;

        if (look(r, from, &in) < 0)
            return -1;
        in.size = min_u64(in.size, size);
        memcpy(out, in.data, in.size);
        from += in.size;
        out += in.size;
        size -= in.size;
    }
    return 0;
}

/* Copies one run that may pass through several windows. */
static int copy_broken_run(struct reader *r, uint64_t from, uint8_t *out, size_t units)
{
    const struct cast *cast = &r->gather->cast;

    if (!cast->run)
        return copy_bytes(r, from, out, units * cast->in_size);
    while (units > 0) {
        uint8_t element[WIDEST_ELEMENT];
        struct bytes in;
        size_t count;

        if (look(r, from, &in) < 0)
            return -1;
        count = min_u64(units, in.size / cast->in_size);
        if (count == 0) {
            if (copy_bytes(r, from, element, cast->in_size) < 0)
                return -1;
            in.data = element;
            count = 1;
        }
        cast->run(in.data, out, count);
        from += count * cast->in_size;
        out += count * cast->out_size;
        units -= count;
    }
    return 0;
}

/* Rows that lie in one window. Strides are in bytes. */
struct rows {
    const uint8_t *in;
    uint8_t *out;
    size_t count, in_stride, out_stride;
};

/* Inlined with a small constant size, the copy is a pair of moves. */
static inline void copy_rows_of(struct rows rows, size_t size)
{
    for (size_t i = 0; i < rows.count; i++)
        memcpy(rows.out + i * rows.out_stride, rows.in + i * rows.in_stride, size);
}

static void copy_rows(struct rows rows, size_t size)
{
    switch (size) {
    case 1:
        copy_rows_of(rows, 1);
        break;
    case 2:
        copy_rows_of(rows, 2);
        break;
    case 4:
        copy_rows_of(rows, 4);
        break;
    case 8:
        copy_rows_of(rows, 8);
        break;
    case 16:
        copy_rows_of(rows, 16);
        break;
    default:
        copy_rows_of(rows, size);
    }
}

/* Casts or copies rows. A kernel, like the processor itself, looks ahead only inside its row, so
 * the start of a later row is fetched here. */
static void stream_rows(const struct cast *cast, struct rows rows, size_t units)
{
    const size_t size = units * cast->in_size;
    const size_t distance = cast->run ? CAST_PREFETCH_BYTES : COPY_PREFETCH_BYTES;
    const size_t warm = min_u64(size, distance), ahead = distance / max_u64(warm, CACHE_LINE);

    for (size_t i = 0; i < rows.count; i++) {
        const uint8_t *in = rows.in + i * rows.in_stride;

        for (size_t line = 0; i + ahead < rows.count && line < warm; line += CACHE_LINE)
            __builtin_prefetch(in + ahead * rows.in_stride + line);
        if (cast->run)
            cast->run(in, rows.out + i * rows.out_stride, units);
        else
            memcpy(rows.out + i * rows.out_stride, in, size);
    }
}

/* Copies evenly spaced runs, as many at a time as one window holds. */
static int copy_runs(struct reader *r, uint64_t from, struct rows rows, size_t units)
{
    const size_t size = units * r->gather->cast.in_size;

    for (size_t left = rows.count; left > 0; left -= rows.count) {
        struct bytes in;

        if (look(r, from, &in) < 0)
            return -1;
        if (in.size >= size) {
            rows.in = in.data;
            rows.count =
                rows.in_stride ? min_u64(left, (in.size - size) / rows.in_stride + 1) : left;
            if (r->gather->cast.run || size >= CACHE_LINE)
                stream_rows(&r->gather->cast, rows, units);
            else
                copy_rows(rows, size);
        } else {
            rows.count = 1;
            if (copy_broken_run(r, from, rows.out, units) < 0)
                return -1;
        }
        from += rows.count * rows.in_stride;
        rows.out += rows.count * rows.out_stride;
    }
    return 0;
}

/* Copies the part of a box that starts at `from` and `to` and spans the levels from `level` on. */
static int copy_part(struct reader *r, const struct box *box, uint32_t level, uint64_t from,
                     uint64_t to)
{
    const struct gather *gather = r->gather;
    const size_t in_size = gather->cast.in_size, out_size = gather->cast.out_size;
    const bool zeros = box->source == GATHER_ZEROS;
    uint8_t *out = r->out + to * out_size;

    if (level + 1 == gather->levels) {
        if (!zeros)
            return copy_broken_run(r, from * in_size, out, box->run);
        memset(out, 0, box->run * out_size);
        return 0;
    }
    if (level + 2 == gather->levels && !zeros) {
        struct rows rows = {NULL, out, box->rows[level], box->strides[level] * in_size,
                            gather->strides[level] * out_size};

        return copy_runs(r, from * in_size, rows, box->run);
    }
    for (uint64_t row = 0; row < box->rows[level]; row++) {
        if (copy_part(r, box, level + 1, from, to) < 0)
            return -1;
        from += zeros ? 0 : box->strides[level];
        to += gather->strides[level];
    }
    return 0;
}

/* A plane of a box whose rows lie side by side in the source, and whose columns lie apart. */
struct plane {
    uint64_t from;
    uint8_t *out;
    uint64_t rows, columns;
    uint64_t column_stride, row_stride; /* In the source and in the result. All count units. */
};

/* Reads runs down a few columns into a tile, and transposes the tile into the result. */
static int copy_plane(struct reader *r, struct plane plane)
{
    const size_t in_size = r->gather->cast.in_size, out_size = r->gather->cast.out_size;
    uint8_t tile[TILE_RUNS * TILE_STRIDE];
    struct transposition block = {
        .in = tile, .in_stride = TILE_STRIDE, .out_stride = plane.row_stride * out_size};

    for (uint64_t column = 0; column < plane.columns; column += block.in_rows) {
        block.in_rows = min_u64(TILE_RUNS, plane.columns - column);
        for (uint64_t row = 0; row < plane.rows; row += block.out_rows) {
            block.out_rows = min_u64(TILE_RUN_SIZE / out_size, plane.rows - row);
            for (size_t i = 0; i < block.in_rows; i++) {
                uint64_t from = plane.from + (column + i) * plane.column_stride + row;

                /* Whoever decrypts the source need not do so up to the next column. */
                r->end = (from + block.out_rows) * in_size;
                if (copy_broken_run(r, from * in_size, tile + i * TILE_STRIDE, block.out_rows) < 0)
                    return -1;
            }
            block.out = plane.out + (row * plane.row_stride + column) * out_size;
            transpose_block(block, out_size);
        }
    }
    return 0;
}

/* As copy_part, for a box whose last level has gaps or repeats in the source. `down` is an upper
 * level that has none, or else the last. */
static int copy_scattered(struct reader *r, const struct box *box, uint32_t down, uint32_t level,
                          uint64_t from, uint64_t to)
{
    const struct gather *gather = r->gather;
    const size_t in_size = gather->cast.in_size, out_size = gather->cast.out_size;
    const uint64_t stride = box->strides[level];

    if (level + 1 == gather->levels) {
        uint8_t *out = r->out + to * out_size;
        uint64_t rows = down < level ? box->rows[down] : 1;

        if (rows == 1 && stride * in_size <= TILE_RUN_SIZE)
            return copy_runs(r, from * in_size,
                             (struct rows){NULL, out, box->run, stride * in_size, out_size}, 1);
        return copy_plane(r,
                          (struct plane){from, out, rows, box->run, stride, gather->strides[down]});
    }
    for (uint64_t row = 0; row < (level == down ? 1 : box->rows[level]); row++) {
        if (copy_scattered(r, box, down, level + 1, from + row * stride,
                           to + row * gather->strides[level]) < 0)
            return -1;
    }
    return 0;
}

static int copy_box(void *reader, const struct box *box)
{
    struct reader *r = reader;
    const uint32_t last = r->gather->levels - 1;
    uint32_t down = 0;

    if (box->source == GATHER_ZEROS)
        return copy_part(r, box, 0, box->from, box->to);
    if (box->source != r->source)
        r->window.size = 0;
    r->source = box->source;
    r->end = box_end(r->gather, box) * r->gather->cast.in_size;
    if (box->strides[last] == 1 || box->run == 1)
        return copy_part(r, box, 0, box->from, box->to);
    while (down < last && (box->strides[down] != 1 || box->rows[down] == 1))
        down++;
    return copy_scattered(r, box, down, 0, box->from, box->to);
}

bool gather_transposes(const struct gather *gather)
{
    return gather->transposes;
}

uint64_t gather_size(const struct gather *gather)
{
    return gather->units * gather->cast.out_size;
}

int gather_read(const struct gather *gather, uint64_t offset, void *out, size_t size,
                gather_window *window, void *context, struct error *err)
{
    struct reader r = {.gather = gather, .open_window = window, .context = context, .err = err};
    const size_t unit = gather->cast.out_size;
    uint8_t *next = out;

    while (size > 0) {
        /* A range may begin or end inside an element, which is then made aside. */
        uint8_t element[WIDEST_ELEMENT];
        size_t skip = offset % unit;
        bool partial = skip > 0 || size < unit;
        size_t taken = partial ? min_u64(size, unit - skip) : size - size % unit;

        r.out = partial ? element : next;
        if (walk_range(gather, offset / unit, partial ? 1 : taken / unit, copy_box, &r) < 0)
            return -1;
        if (partial)
            memcpy(next, element + skip, taken);
        offset += taken;
        next += taken;
        size -= taken;
    }
    return 0;
}

struct reporter {
    const struct gather *gather;
    gather_span_visitor *visit;
    void *context;
};

static int report_box(void *reporter, const struct box *box)
{
    const struct reporter *r = reporter;
    const size_t unit = r->gather->cast.in_size;

    if (box->source != GATHER_ZEROS)
        r->visit(r->context, box->source, box->from * unit, box_end(r->gather, box) * unit);
    return 0;
}

void gather_spans(const struct gather *gather, uint64_t offset, uint64_t size,
                  gather_span_visitor *visit, void *context)
{
    struct reporter reporter = {gather, visit, context};
    uint64_t first = offset / gather->cast.out_size;
    uint64_t end = div_ceil_u64(offset + size, gather->cast.out_size);

    if (size > 0)
        (void)walk_range(gather, first, end - first, report_box, &reporter);
}
