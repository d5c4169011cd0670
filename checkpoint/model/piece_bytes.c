#include "checkpoint/model/piece_bytes.h"

#include <string.h>

#include "base/checked.h"
#include "checkpoint/model/private.h"
#include "reshard/gather.h"
#include "storage/blobs/reader.h"

/* A whole number of elements of any type, those of six bits included. */
enum { BLOCK_SIZE = 3 * (64 << 10) };

void piece_bytes_init(struct piece_bytes *bytes, struct store *store, struct bytes key)
{
    *bytes = (struct piece_bytes){0};
    for (size_t i = 0; i < COUNT_OF(bytes->readers); i++)
        file_reader_init(&bytes->readers[i], store, key);
}

void piece_bytes_release(struct piece_bytes *bytes)
{
    for (size_t i = 0; i < COUNT_OF(bytes->readers); i++)
        file_reader_release(&bytes->readers[i]);
    arena_release(&bytes->arena);
}

/* Some elements of a piece, and a block of them. */
struct piece_part {
    struct file_reader *reader;
    struct model_piece piece;
    const struct gather *gather;
    uint8_t *block;
    uint64_t offset;
    size_t size; /* Of the block in hand; 0 at the end. */
};

/* The piece holds the slice `held` of the tensor. */
static int open_cursor(struct piece_bytes *bytes, size_t side, const struct tensor *tensor,
                       struct model_piece piece, struct selection held, struct selection wanted,
                       struct piece_part *out, struct error *err)
{
    struct gather_spec spec = {
        .whole = tensor->shape,
        .dtype = tensor->dtype,
        .flags = tensor->flags,
        .wanted = wanted,
        .sources = &held,
        .source_count = 1,
        .strides = &piece.strides,
    };

    *out = (struct piece_part){.reader = &bytes->readers[side], .piece = piece};
    if (gather_compile(&spec, &bytes->arena, &out->gather, err) < 0)
        return -1;
    out->block = arena_alloc(&bytes->arena, min_u64(gather_size(out->gather), BLOCK_SIZE), 1, err);
    return out->block ? 0 : -1;
}

static int open_window(void *context, size_t source, uint64_t offset, uint64_t reach,
                       struct bytes *out, struct error *err)
{
    struct piece_part *cursor = context;

    (void)source;
    return file_reader_window(cursor->reader, &cursor->piece.file->map,
                              cursor->piece.location + offset, reach, out, err);
}

static int fill_block(void *context, struct error *err)
{
    struct piece_part *cursor = context;

    return gather_read(cursor->gather, cursor->offset, cursor->block, cursor->size, open_window,
                       cursor, err);
}

static int next_block(struct piece_part *cursor, struct error *err)
{
    cursor->offset += cursor->size;
    cursor->size = min_u64(gather_size(cursor->gather) - cursor->offset, BLOCK_SIZE);
    return blob_guard(fill_block, cursor, err);
}

/* A piece is constant if it equals itself moved by one element. Elements that do not fill whole
 * bytes move by as many as do. */
int piece_bytes_constant(struct piece_bytes *bytes, struct model_piece piece,
                         const struct tensor *form, bool *out, struct error *err)
{
    size_t bits = dtype_bits(form->dtype);
    uint8_t first[2 * sizeof(double)];
    struct piece_part cursor;
    struct selection all;

    while (bits % 8 != 0)
        bits *= 2;
    arena_reset(&bytes->arena);
    if (selection_whole(form->shape, &bytes->arena, &all, err) < 0 ||
        open_cursor(bytes, 0, form, piece, all, all, &cursor, err) < 0)
        return -1;
    do {
        if (next_block(&cursor, err) < 0)
            return -1;

        size_t period = min_u64(bits / 8, cursor.size);

        if (cursor.offset == 0)
            memcpy(first, cursor.block, period);
        *out = memcmp(cursor.block, first, period) == 0 &&
               memcmp(cursor.block, cursor.block + period, cursor.size - period) == 0;
    } while (*out && cursor.size == BLOCK_SIZE);
    return 0;
}

/* Whether two pieces, which hold these slices, agree on the `shared` elements. A cut inside a byte
 * cannot be shown to be equal, so it counts as different. */
static int compare_pieces(struct piece_bytes *bytes, const struct tensor *tensor,
                          const struct model_piece pieces[2], const struct selection held[2],
                          struct selection shared, bool *same, struct error *err)
{
    struct piece_part sides[2];

    *same = false;
    for (size_t i = 0; i < 2; i++) {
        if (open_cursor(bytes, i, tensor, pieces[i], held[i], shared, &sides[i], err) < 0)
            return err->kind == ERROR_IMPOSSIBLE ? 0 : -1;
    }
    do {
        if (next_block(&sides[0], err) < 0 || next_block(&sides[1], err) < 0)
            return -1;
        *same = memcmp(sides[0].block, sides[1].block, sides[0].size) == 0;
    } while (*same && sides[0].size == BLOCK_SIZE);
    return 0;
}

int piece_bytes_equal(struct piece_bytes *bytes, struct model_piece a, struct model_piece b,
                      const struct tensor *form, bool *out, struct error *err)
{
    struct selection all;

    arena_reset(&bytes->arena);
    if (selection_whole(form->shape, &bytes->arena, &all, err) < 0)
        return -1;
    return compare_pieces(bytes, form, (struct model_piece[]){a, b}, (struct selection[]){all, all},
                          all, out, err);
}

/* The indices below `length` that both list, in the order of `a`. */
static int share_axis(struct selection_axis a, struct selection_axis b, uint64_t length,
                      struct arena *arena, struct selection_axis *out, struct error *err)
{
    struct interval *list = NULL;
    size_t count = 0, capacity = 0;

    for (const struct interval *x = a.intervals; x < a.intervals + a.count; x++) {
        for (const struct interval *y = b.intervals; y < b.intervals + b.count; y++) {
            struct interval both = {max_u64(x->start, y->start),
                                    min_u64(min_u64(x->end, y->end), length)};

            if (both.start >= both.end)
                continue;
            if (arena_reserve(arena, &list, &capacity, count + 1, sizeof both, err) < 0)
                return -1;
            count = selection_append(list, count, both);
        }
    }
    *out = (struct selection_axis){count, list};
    return 0;
}

static int find_overlap(struct shape whole, const struct selection slices[2], struct arena *arena,
                        struct selection *out, struct error *err)
{
    struct selection_axis *axes = arena_alloc(arena, whole.ndim, sizeof *axes, err);

    for (uint32_t dim = 0; axes && dim < whole.ndim; dim++) {
        if (share_axis(slices[0].axes[dim], slices[1].axes[dim], whole.dims[dim], arena, &axes[dim],
                       err) < 0)
            return -1;
    }
    *out = (struct selection){whole.ndim, axes};
    return axes ? 0 : -1;
}

/* The slices of the tensor's other cut are numbered after its own. */
static struct selection slice_at(const struct model_file *files, const struct model_tensor *tensor,
                                 size_t index, struct model_piece *piece)
{
    for (; index >= tensor->slice_count; tensor = tensor->other)
        index -= tensor->slice_count;
    *piece = model_copy_piece(files, tensor, tensor->slices[index].first_copy);
    return tensor->slices[index].selection;
}

/* Compares a slice with those before it, which agree with each other. So where several of them
 * hold the same head, reading one is enough. */
static int compare_with_earlier(struct piece_bytes *bytes, const struct model_file *files,
                                const struct model_tensor *tensor, size_t index,
                                struct arena *arena, bool *same, struct error *err)
{
    const struct shape whole = tensor->tensor.shape;
    struct model_piece pieces[2];
    struct selection slices[2], shared, compared = {0};

    slices[0] = slice_at(files, tensor, index, &pieces[0]);
    for (size_t i = 0; *same && i < index; i++) {
        slices[1] = slice_at(files, tensor, i, &pieces[1]);
        if (!selection_intersects(slices[0], slices[1], whole))
            continue;
        if (find_overlap(whole, slices, arena, &shared, err) < 0)
            return -1;
        if (compared.axes && selection_equal(shared, compared))
            continue;
        arena_reset(&bytes->arena);
        if (compare_pieces(bytes, &tensor->tensor, pieces, slices, shared, same, err) < 0)
            return -1;
        compared = shared;
    }
    return 0;
}

int piece_bytes_agree(struct piece_bytes *bytes, const struct model_file *files,
                      const struct model_tensor *tensor, bool *out, struct error *err)
{
    size_t count = tensor->slice_count + (tensor->other ? tensor->other->slice_count : 0);
    struct arena arena = {0};
    bool same = true;
    int rc = 0;

    for (size_t i = 1; rc == 0 && same && i < count; i++) {
        arena_reset(&arena);
        rc = compare_with_earlier(bytes, files, tensor, i, &arena, &same, err);
    }
    arena_release(&arena);
    if (rc == 0)
        *out = same;
    return rc;
}
