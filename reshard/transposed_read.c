#include "reshard/transposed_read.h"

#include "base/checked.h"
#include "reshard/selection.h"
#include "reshard/transpose.h"

enum { TILE_ROWS = 16, TILE_WIDTH = 1024 };

/* One matrix of the result. */
struct transposed_matrix {
    const struct transposed_source *source;
    uint64_t start; /* In bytes, which is the same before and after. */
    uint64_t rows, columns;
    size_t width; /* Of an element. */
};

uint64_t transposed_matrix_size(const struct tensor *result)
{
    const uint64_t *last = result->shape.dims + result->shape.ndim - 1;

    return last[-1] * last[0] * (dtype_bits(result->dtype) / 8);
}

/* `out` is the place of the rectangle's first element. */
static int read_rectangle(const struct transposed_matrix *m, struct interval rows,
                          struct interval columns, uint8_t *out, struct error *err)
{
    const size_t pitch = m->columns * m->width;
    uint8_t tile[TILE_ROWS * TILE_WIDTH];

    for (uint64_t column = columns.start; column < columns.end; column += TILE_ROWS) {
        for (uint64_t row = rows.start; row < rows.end; row += TILE_WIDTH / m->width) {
            struct transposition block = {
                .in = tile,
                .out = out + (row - rows.start) * pitch + (column - columns.start) * m->width,
                .in_rows = min_u64(TILE_ROWS, columns.end - column),
                .out_rows = min_u64(TILE_WIDTH / m->width, rows.end - row),
                .in_stride = TILE_WIDTH,
                .out_stride = pitch,
            };

            for (size_t i = 0; i < block.in_rows; i++) {
                uint64_t from = m->start + ((column + i) * m->rows + row) * m->width;

                if (m->source->read(m->source->context, from, tile + i * TILE_WIDTH,
                                    block.out_rows * m->width, err) < 0)
                    return -1;
            }
            transpose_block(block, m->width);
        }
    }
    return 0;
}

/* The columns where the range begins and ends cut it into three rectangles. */
static int read_elements(const struct transposed_matrix *m, struct interval range, uint8_t *out,
                         struct error *err)
{
    const uint64_t first = range.start % m->columns, last = range.end % m->columns;
    const uint64_t edges[] = {0, min_u64(first, last), max_u64(first, last), m->columns};

    for (size_t i = 0; i + 1 < COUNT_OF(edges); i++) {
        struct interval columns = {edges[i], edges[i + 1]};
        struct interval rows = {range.start / m->columns + (columns.start < first),
                                range.end / m->columns + (columns.start < last)};
        uint64_t corner = rows.start * m->columns + columns.start;

        if (rows.start < rows.end && columns.start < columns.end &&
            read_rectangle(m, rows, columns, out + (corner - range.start) * m->width, err) < 0)
            return -1;
    }
    return 0;
}

int transposed_read(const struct transposed_source *source, uint64_t offset, uint8_t *out,
                    size_t size, struct error *err)
{
    const struct tensor *result = source->result;
    const uint64_t *last = result->shape.dims + result->shape.ndim - 1;
    const uint64_t whole = transposed_matrix_size(result);
    struct transposed_matrix m = {source, 0, last[-1], last[0], dtype_bits(result->dtype) / 8};

    while (size > 0) {
        const uint64_t element = offset % whole / m.width, skip = offset % m.width;
        size_t step = min_u64(size, whole - offset % whole);
        int rc;

        m.start = offset - offset % whole;
        if (skip > 0 || step < m.width) {
            uint64_t from = element % m.columns * m.rows + element / m.columns;

            step = min_u64(step, m.width - skip);
            rc = source->read(source->context, m.start + from * m.width + skip, out, step, err);
        } else {
            step -= step % m.width;
            rc = read_elements(&m, (struct interval){element, element + step / m.width}, out, err);
        }
        if (rc < 0)
            return -1;
        offset += step;
        out += step;
        size -= step;
    }
    return 0;
}
