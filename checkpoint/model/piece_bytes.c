#include "checkpoint/model/piece_bytes.h"

#include <string.h>

#include "base/checked.h"
#include "storage/blobs/reader.h"

void piece_bytes_init(struct piece_bytes *bytes, struct store *store, struct bytes key)
{
    for (size_t i = 0; i < COUNT_OF(bytes->readers); i++)
        file_reader_init(&bytes->readers[i], store, key);
}

void piece_bytes_release(struct piece_bytes *bytes)
{
    for (size_t i = 0; i < COUNT_OF(bytes->readers); i++)
        file_reader_release(&bytes->readers[i]);
}

/* Two runs of stored bytes, of one size. */
struct run_pair {
    struct file_reader *readers;
    struct model_piece starts[2];
    uint64_t size;
    bool same;
};

static int compare_windows(void *context, struct error *err)
{
    struct run_pair *runs = context;

    runs->same = true;
    for (uint64_t done = 0, step; runs->same && done < runs->size; done += step) {
        struct bytes windows[2];

        step = runs->size - done;
        for (size_t i = 0; i < 2; i++) {
            if (file_reader_window(&runs->readers[i], &runs->starts[i].file->map,
                                   runs->starts[i].location + done, step, &windows[i], err) < 0)
                return -1;
            step = windows[i].size;
        }
        runs->same = memcmp(windows[0].data, windows[1].data, step) == 0;
    }
    return 0;
}

static int compare_runs(struct run_pair runs, bool *same, struct error *err)
{
    if (blob_guard(compare_windows, &runs, err) < 0)
        return -1;
    *same = runs.same;
    return 0;
}

static uint64_t element_bits(const struct tensor *tensor)
{
    return dtype_bits(tensor->flags & TENSOR_WIDE_BF16 ? DTYPE_F32 : tensor->dtype);
}

/* A piece is constant if it equals itself moved by one element. Elements that do not fill whole
 * bytes move by as many as do. */
int piece_bytes_constant(struct piece_bytes *bytes, struct model_piece piece,
                         const struct tensor *form, bool *out, struct error *err)
{
    uint64_t bits = element_bits(form);
    struct run_pair runs = {.readers = bytes->readers, .starts = {piece, piece}};

    while (bits % 8 != 0)
        bits *= 2;
    runs.starts[1].location += bits / 8;
    runs.size = form->bytes - min_u64(form->bytes, bits / 8);
    return compare_runs(runs, out, err);
}

/* Indices of one dimension that two slices share: where they start in each piece, and how many. */
struct shared_range {
    uint64_t starts[2], length;
};

struct shared_axis {
    struct shared_range *ranges;
    size_t count, capacity;
    uint64_t strides[2]; /* The bits from one index to the next, in each piece. */
};

/* The elements that two slices share. Dimensions from `ndim` on are shared in full. */
struct overlap {
    struct file_reader *readers;
    struct model_piece pieces[2];
    uint32_t ndim;
    struct shared_axis axes[LIMIT_DIMS];
};

static int share_axis(struct selection_axis a, struct selection_axis b, uint64_t length,
                      struct arena *arena, struct shared_axis *out, struct error *err)
{
    uint64_t in_a = 0;

    for (const struct interval *x = a.intervals; x < a.intervals + a.count; x++) {
        uint64_t in_b = 0;

        for (const struct interval *y = b.intervals; y < b.intervals + b.count; y++) {
            uint64_t start = max_u64(x->start, y->start);
            uint64_t end = min_u64(min_u64(x->end, y->end), length);

            if (start < end) {
                if (arena_reserve(arena, &out->ranges, &out->capacity, out->count + 1,
                                  sizeof *out->ranges, err) < 0)
                    return -1;
                out->ranges[out->count++] = (struct shared_range){
                    {in_a + start - x->start, in_b + start - y->start}, end - start};
            }
            in_b += y->end - y->start;
        }
        in_a += x->end - x->start;
    }
    return 0;
}

static int find_overlap(const struct tensor *tensor, struct selection a, struct selection b,
                        struct arena *arena, struct overlap *out, struct error *err)
{
    uint64_t strides[2] = {element_bits(tensor), element_bits(tensor)};

    out->ndim = a.ndim;
    for (uint32_t dim = a.ndim; dim-- > 0;) {
        uint64_t length = tensor->shape.dims[dim];

        out->axes[dim] = (struct shared_axis){.strides = {strides[0], strides[1]}};
        if (dim > 0 && dim + 1 == out->ndim && selection_axis_equal(a.axes[dim], b.axes[dim]) &&
            !selection_axis_is_padded(a.axes[dim], length))
            out->ndim--;
        else if (share_axis(a.axes[dim], b.axes[dim], length, arena, &out->axes[dim], err) < 0)
            return -1;
        strides[0] *= selection_axis_length(a.axes[dim]);
        strides[1] *= selection_axis_length(b.axes[dim]);
    }
    return 0;
}

/* `a` and `b` are offsets into the two pieces, in bits. A run that ends inside a byte cannot be
 * shown to be equal, so it counts as different. */
static int compare_overlap(const struct overlap *overlap, uint32_t dim, uint64_t a, uint64_t b,
                           bool *same, struct error *err)
{
    const struct shared_axis *axis = &overlap->axes[dim];

    for (size_t i = 0; *same && i < axis->count; i++) {
        const struct shared_range *range = &axis->ranges[i];
        uint64_t in_a = a + range->starts[0] * axis->strides[0];
        uint64_t in_b = b + range->starts[1] * axis->strides[1];
        uint64_t bits = range->length * axis->strides[0];
        struct run_pair runs = {.readers = overlap->readers, .size = bits / 8};

        if (dim + 1 < overlap->ndim) {
            for (uint64_t k = 0; *same && k < range->length; k++) {
                if (compare_overlap(overlap, dim + 1, in_a + k * axis->strides[0],
                                    in_b + k * axis->strides[1], same, err) < 0)
                    return -1;
            }
            continue;
        }
        memcpy(runs.starts, overlap->pieces, sizeof runs.starts);
        runs.starts[0].location += in_a / 8;
        runs.starts[1].location += in_b / 8;
        *same = (in_a | in_b | bits) % 8 == 0;
        if (*same && compare_runs(runs, same, err) < 0)
            return -1;
    }
    return 0;
}

/* Equal for overlaps that take the same elements of their first piece. */
static struct digest overlap_digest(const struct overlap *overlap)
{
    struct hasher hasher;

    hasher_init(&hasher);
    for (const struct shared_axis *axis = overlap->axes; axis < overlap->axes + overlap->ndim;
         axis++) {
        hasher_add_u64(&hasher, axis->count);
        for (size_t i = 0; i < axis->count; i++) {
            hasher_add_u64(&hasher, axis->ranges[i].starts[0]);
            hasher_add_u64(&hasher, axis->ranges[i].length);
        }
    }
    return hasher_finish(&hasher);
}

/* The slices of the tensor's other cut are numbered after its own. */
static struct selection slice_at(const struct model_file *files, const struct model_tensor *tensor,
                                 size_t index, struct model_piece *piece)
{
    uint32_t copy;

    for (; index >= tensor->slice_count; tensor = tensor->other)
        index -= tensor->slice_count;
    copy = tensor->slices[index].first_copy;
    *piece = (struct model_piece){&files[tensor->files[copy]], tensor->locations[copy]};
    return tensor->slices[index].selection;
}

/* Compares a slice with those before it, which agree with each other. So where several of them
 * hold the same head, reading one is enough. */
static int compare_with_earlier(struct piece_bytes *bytes, const struct model_file *files,
                                const struct model_tensor *tensor, size_t index,
                                struct arena *arena, bool *same, struct error *err)
{
    struct overlap overlap = {.readers = bytes->readers};
    struct selection own = slice_at(files, tensor, index, &overlap.pieces[0]);
    struct digest compared = {0}, next;

    for (size_t i = 0; *same && i < index; i++) {
        struct selection earlier = slice_at(files, tensor, i, &overlap.pieces[1]);

        if (!selection_intersects(own, earlier, tensor->tensor.shape))
            continue;
        arena_reset(arena);
        if (find_overlap(&tensor->tensor, own, earlier, arena, &overlap, err) < 0)
            return -1;
        next = overlap_digest(&overlap);
        if (!digest_equal(&next, &compared) && compare_overlap(&overlap, 0, 0, 0, same, err) < 0)
            return -1;
        compared = next;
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

    for (size_t i = 1; rc == 0 && same && i < count; i++)
        rc = compare_with_earlier(bytes, files, tensor, i, &arena, &same, err);
    arena_release(&arena);
    if (rc == 0)
        *out = same;
    return rc;
}
