#include "checkpoint/model/described.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/mem.h"
#include "layouts/source.h"

static bool is_empty(struct shape shape)
{
    uint64_t count;

    return shape_elements(shape, &count) && count == 0;
}

/* How many of its pieces are looked at. */
static size_t used_count(const struct described_tensor *tensor)
{
    return is_empty(tensor->shape) ? 0 : tensor->piece_count;
}

/* The form of the whole tensor if its elements have the type `stored`. */
static int find_form(struct model_builder *builder, const struct described_tensor *tensor,
                     enum dtype stored, uint32_t *out, struct error *err)
{
    struct tensor form = {.shape = tensor->shape, .dtype = stored};
    char shape[SHAPE_TEXT_SIZE];
    uint64_t bytes;

    if (!shape_bytes(form.shape, tensor->dtype, &bytes) ||
        !shape_bytes(form.shape, stored, &form.bytes))
        return error_set_code(err, CODE_LAYOUT_MISMATCH,
                              "tensor '%s' is described as %s of %s, which no file could hold",
                              tensor->name, shape_text(form.shape, shape), dtype_name(stored));
    return model_builder_form(builder, &form, out, err);
}

/* A tensor gets one builder_piece for each described piece, and one at least. Each has the form of
 * the whole tensor. */
static int add_tensor(struct model_builder *builder, const struct described_tensor *described,
                      size_t file_count, struct error *err)
{
    struct builder_tensor *tensor = model_builder_tensor(builder, described->name, err);
    const size_t count = used_count(described);

    if (!tensor)
        return -1;
    if (tensor->described)
        return error_set_code(err, CODE_DUPLICATE_TENSOR, "two tensors are named '%s'",
                              tensor->name);
    if (count == 0 && !is_empty(described->shape))
        return error_set_code(err, CODE_INCOMPLETE, "no file holds tensor '%s'", tensor->name);
    tensor->described = described;
    tensor->count = tensor->capacity = (uint32_t)max_u64(count, 1);
    tensor->pieces = mem_alloc(tensor->count, sizeof *tensor->pieces, err);
    if (!tensor->pieces)
        return -1;
    for (size_t i = 0; i < count; i++) {
        if (described->pieces[i].file >= file_count)
            return error_set(err, ERROR_DAMAGED, "tensor '%s' lies in a file that its model lacks",
                             tensor->name);
        builder->use_ends[described->pieces[i].file]++;
    }
    return find_form(builder, described, described->dtype, &tensor->pieces->form, err);
}

int described_start(struct model_builder *builder, const struct description *description,
                    size_t file_count, struct error *err)
{
    size_t total = 0;

    builder->description = description;
    builder->use_ends = arena_alloc(&builder->arena, file_count, sizeof *builder->use_ends, err);
    if (!builder->use_ends || layout_new_replicated(&builder->layout, err) < 0 ||
        layout_fit(builder->layout, &(struct layout_job){.ranks = 1}, err) < 0)
        return -1;
    for (size_t i = 0; i < description->tensor_count; i++) {
        if (add_tensor(builder, &description->tensors[i], file_count, err) < 0)
            return -1;
    }
    /* A counting sort by file: each count becomes a start, and then moves to its end. */
    for (size_t file = 0; file < file_count; file++) {
        total += builder->use_ends[file];
        builder->use_ends[file] = total - builder->use_ends[file];
    }
    builder->uses = arena_alloc(&builder->arena, total, sizeof *builder->uses, err);
    for (uint32_t i = 0; builder->uses && i < description->tensor_count; i++) {
        const struct described_tensor *tensor = &description->tensors[i];

        for (uint32_t k = 0, count = (uint32_t)used_count(tensor); k < count; k++)
            builder->uses[builder->use_ends[tensor->pieces[k].file]++] =
                (struct described_use){i, k};
    }
    return builder->uses ? 0 : -1;
}

const struct described_use *described_uses(const struct model_builder *builder, size_t file,
                                           size_t *count)
{
    size_t start = file > 0 ? builder->use_ends[file - 1] : 0;

    *count = builder->use_ends[file] - start;
    return builder->uses + start;
}

/* Whether the piece has the box's shape, but for dimensions of length 1. If so, and the piece has
 * strides, `strides` gets those of the box. */
static bool fills_box(const struct piece *piece, struct shape box, uint64_t *strides)
{
    const struct shape own = piece->tensor.shape;
    uint32_t dim = 0;

    for (uint32_t i = 0; i <= own.ndim; i++) {
        if (i < own.ndim && own.dims[i] == 1)
            continue;
        while (dim < box.ndim && box.dims[dim] == 1)
            strides[dim++] = 0;
        if (i == own.ndim || dim == box.ndim || box.dims[dim] != own.dims[i])
            return i == own.ndim && dim == box.ndim;
        strides[dim++] = piece->strides ? piece->strides[i] : 0;
    }
    return false;
}

static int take_box(struct model_builder *builder, const struct described_tensor *tensor,
                    const struct described_piece *box, const struct piece *piece,
                    struct builder_piece *out, struct error *err)
{
    const struct shape sizes = {tensor->shape.ndim, box->sizes};
    char held[SHAPE_TEXT_SIZE], wanted[SHAPE_TEXT_SIZE];
    uint64_t strides[LIMIT_DIMS];

    if (!fills_box(piece, sizes, strides))
        return error_set_code(err, CODE_LAYOUT_MISMATCH,
                              "it has the shape %s where %s is described",
                              shape_text(piece->tensor.shape, held), shape_text(sizes, wanted));
    for (uint32_t dim = 0; dim < sizes.ndim; dim++) {
        uint64_t end;

        if (!checked_add(box->offsets[dim], sizes.dims[dim], &end) || end > tensor->shape.dims[dim])
            return error_set_code(err, CODE_LAYOUT_MISMATCH, "it reaches past the shape %s",
                                  shape_text(tensor->shape, wanted));
    }
    if (piece->strides)
        out->strides = arena_copy(&builder->kept, strides, sizes.ndim * sizeof *strides, err);
    return piece->strides && !out->strides ? -1 : 0;
}

static int take_stretch(const struct described_piece *stretch, const struct piece *piece,
                        struct builder_piece *out, struct error *err)
{
    const unsigned bits = dtype_bits(piece->tensor.dtype);
    uint64_t count = 0;

    if (piece->strides || bits % 8 != 0)
        return error_set_code(err, CODE_LAYOUT_MISMATCH, "it is no dense stretch of whole bytes");
    (void)shape_elements(piece->tensor.shape, &count);
    if (stretch->first > count || stretch->count > count - stretch->first)
        return error_set_code(err, CODE_LAYOUT_MISMATCH,
                              "it has %" PRIu64 " elements, and %" PRIu64
                              " are needed from element %" PRIu64 " on",
                              count, stretch->count, stretch->first);
    if (stretch->count < count) {
        struct hasher hasher;

        hasher_init(&hasher);
        hasher_add(&hasher, piece->digest.bytes, DIGEST_SIZE);
        hasher_add_u64(&hasher, stretch->first);
        hasher_add_u64(&hasher, stretch->count);
        memcpy(out->digest, hasher_finish(&hasher).bytes, sizeof out->digest);
        out->location += stretch->first * (bits / 8);
        out->is_view = true;
    }
    return 0;
}

static int take_piece(struct model_builder *builder, struct described_use use,
                      const struct file_record *record, struct error *err)
{
    const struct described_tensor *tensor = &builder->description->tensors[use.tensor];
    const struct described_piece *described = &tensor->pieces[use.piece];
    struct builder_piece *out = &builder->tensors[use.tensor].pieces[use.piece];

    if (described->piece >= record->piece_count)
        return error_set(err, ERROR_DAMAGED, "the file's record has lost it");

    const struct piece *piece = &record->pieces[described->piece];
    const enum dtype stored = piece->tensor.dtype;

    if (piece->tensor.flags || stored == DTYPE_STR ||
        (stored != tensor->dtype &&
         !(dtype_is_castable(stored) && dtype_is_castable(tensor->dtype))))
        return error_set_code(err, CODE_LAYOUT_MISMATCH, "it is %s where %s is described",
                              dtype_name(stored), dtype_name(tensor->dtype));
    *out = (struct builder_piece){
        .location = piece->location, .file = described->file, .is_view = piece->is_view};
    memcpy(out->digest, piece->digest.bytes, sizeof out->digest);
    if (find_form(builder, tensor, stored, &out->form, err) < 0)
        return -1;
    return tensor->of_stretches ? take_stretch(described, piece, out, err)
                                : take_box(builder, tensor, described, piece, out, err);
}

int described_add(struct model_builder *builder, const struct model_source *source, int64_t seq,
                  const struct file_record *record, struct error *err)
{
    size_t count;
    const struct described_use *uses = described_uses(builder, builder->file_count, &count);

    if (model_builder_file(builder, source, seq, record, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        if (take_piece(builder, uses[i], record, err) < 0)
            return error_wrap(err, "the piece of tensor '%.300s' in %s",
                              builder->tensors[uses[i].tensor].name, source->path);
    }
    return 0;
}

/* The slices of one tensor, each with its one copy. */
struct boxes {
    struct arena *arena;
    struct selection *slices;
    struct builder_piece *pieces;
    struct placement_holder *holders;
    uint32_t count;
};

static int add_box(struct boxes *boxes, const uint64_t *offsets, struct shape sizes,
                   const struct builder_piece *piece, struct error *err)
{
    const uint32_t at = boxes->count++;

    boxes->pieces[at] = *piece;
    boxes->holders[at] = (struct placement_holder){piece->file, at};
    return selection_box(offsets, sizes, boxes->arena, &boxes->slices[at], err);
}

/* Elements [start, end) of a tensor are fewer boxes than twice its dimensions, and each box is a
 * stretch itself: the rest of a row, some whole rows, and so on. */
static int add_stretch(struct boxes *boxes, const struct tensor *whole, uint64_t start,
                       uint64_t end, struct builder_piece piece, struct error *err)
{
    const struct shape shape = whole->shape;
    uint64_t offsets[LIMIT_DIMS], sizes[LIMIT_DIMS];

    while (start < end) {
        uint64_t rest = start, count = 1;
        bool grows = true;

        for (uint32_t dim = shape.ndim; dim-- > 0; rest /= shape.dims[dim]) {
            offsets[dim] = rest % shape.dims[dim];
            sizes[dim] = grows ? min_u64(shape.dims[dim] - offsets[dim], (end - start) / count) : 1;
            grows &= sizes[dim] == shape.dims[dim];
            count *= sizes[dim];
        }
        if (add_box(boxes, offsets, (struct shape){shape.ndim, sizes}, &piece, err) < 0)
            return -1;
        start += count;
        piece.location += count * (dtype_bits(whole->dtype) / 8);
        piece.is_view = true;
    }
    return 0;
}

static int list_boxes(const struct builder_tensor *from, const struct tensor *whole,
                      struct boxes *boxes, struct error *err)
{
    static const uint64_t origin[LIMIT_DIMS];
    const struct described_tensor *tensor = from->described;
    uint64_t elements = 0, start = 0;

    (void)shape_elements(whole->shape, &elements);
    if (elements == 0)
        return add_box(boxes, origin, whole->shape, from->pieces, err);
    for (size_t i = 0; i < from->count; i++) {
        const struct described_piece *piece = &tensor->pieces[i];
        const struct shape sizes = {whole->shape.ndim, piece->sizes};
        int rc = 0;

        if (tensor->of_stretches && piece->count > elements - start)
            rc = error_set_code(err, CODE_LAYOUT_MISMATCH,
                                "the pieces of tensor '%s' have more elements than its shape",
                                from->name);
        else if (tensor->of_stretches)
            rc = add_stretch(boxes, whole, start, start + piece->count, from->pieces[i], err);
        else if (!is_empty(sizes))
            rc = add_box(boxes, piece->offsets, sizes, &from->pieces[i], err);
        if (rc < 0)
            return -1;
        start += piece->count;
    }
    return 0;
}

/* The tensor has its pieces' type so far. */
static void cast_to(enum dtype dtype, struct model_tensor *out)
{
    struct hasher hasher;

    out->stored_dtype = out->tensor.dtype;
    out->tensor.dtype = dtype;
    (void)shape_bytes(out->tensor.shape, dtype, &out->tensor.bytes);
    hasher_init(&hasher);
    hasher_add(&hasher, out->content.bytes, DIGEST_SIZE);
    hasher_add_u64(&hasher, out->stored_dtype);
    out->content = hasher_finish(&hasher);
    out->placement_id = 0;
}

int described_place(struct placer *placer, const struct builder_tensor *from,
                    struct model_tensor *out, struct error *err)
{
    const struct tensor *whole = &placer->builder->forms[from->pieces->form];
    const size_t most =
        from->count * (from->described->of_stretches ? 2 * (size_t)whole->shape.ndim + 1 : 1);
    struct boxes boxes = {.arena = &placer->scratch};

    arena_reset(boxes.arena);
    boxes.slices = arena_alloc(boxes.arena, most, sizeof *boxes.slices, err);
    boxes.pieces = arena_alloc(boxes.arena, most, sizeof *boxes.pieces, err);
    boxes.holders = arena_alloc(boxes.arena, most, sizeof *boxes.holders, err);
    if (!boxes.slices || !boxes.pieces || !boxes.holders ||
        place_check_one_type(placer, from, err) < 0 || list_boxes(from, whole, &boxes, err) < 0)
        return -1;

    const struct piece_group group = {
        from->name,
        boxes.pieces,
        {whole->shape, boxes.slices, boxes.count, boxes.holders, boxes.count, .described = true},
    };

    if (place_group(placer, &group, out, err) < 0)
        return -1;
    if (whole->dtype != from->described->dtype)
        cast_to(from->described->dtype, out);
    return 0;
}
