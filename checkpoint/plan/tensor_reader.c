#include "checkpoint/plan/tensor_reader.h"

#include <string.h>

#include "base/checked.h"
#include "checkpoint/plan/leaf.h"
#include "storage/blobs/reader.h"

/* The most that one hint may ask for, however thin a slice of it is wanted. */
enum { HINT_SPAN_MAX = BLOB_READ_AHEAD * FILE_BLOB_SIZE };
/* How much of a transposed tensor is read at a time. */
enum { AHEAD_SIZE = 8 << 20 };

void tensor_reader_init(struct tensor_reader *reader, const struct view_inputs *inputs,
                        int64_t rank)
{
    *reader = (struct tensor_reader){.rank = rank, .budget = inputs->store->budget};
    for (size_t i = 0; i < TENSOR_READER_SLOTS; i++)
        file_reader_init(&reader->slots[i], inputs->store, inputs_key(inputs));
}

static void drop_ahead(struct tensor_reader *reader)
{
    if (reader->ahead)
        budget_return(reader->budget, reader->ahead, AHEAD_SIZE);
    reader->ahead = NULL;
    reader->ahead_start = reader->ahead_end = 0;
}

void tensor_reader_release(struct tensor_reader *reader)
{
    drop_ahead(reader);
    for (size_t i = 0; i < TENSOR_READER_SLOTS; i++)
        file_reader_release(&reader->slots[i]);
    arena_release(&reader->arena);
    reader->program = NULL;
}

void tensor_reader_start(struct tensor_reader *reader, const struct named_expr *tensor)
{
    drop_ahead(reader);
    reader->tensor = *tensor;
    reader->program = NULL;
}

static int compile(struct tensor_reader *reader, struct error *err)
{
    if (reader->program)
        return 0;
    arena_reset(&reader->arena);
    return program_compile(reader->tensor.expr, leaf_slices, &reader->arena, &reader->program, err);
}

static struct file_reader *slot_for(struct tensor_reader *reader, struct program_source source)
{
    size_t used = min_u64(reader->slots_taken, TENSOR_READER_SLOTS);
    size_t slot = 0;

    while (slot < used && (reader->slot_sources[slot].slice != source.slice ||
                           reader->slot_sources[slot].lane != source.lane))
        slot++;
    if (slot == used) {
        slot = reader->slots_taken++ % TENSOR_READER_SLOTS;
        reader->slot_sources[slot] = source;
    }
    return &reader->slots[slot];
}

static int open_window(void *context, struct program_source source, uint64_t offset, uint64_t reach,
                       struct bytes *out, struct error *err)
{
    struct tensor_reader *reader = context;
    struct model_piece piece = leaf_piece(source.leaf, source.slice, reader->rank);

    if (file_reader_window(slot_for(reader, source), &piece.file->map, piece.location + offset,
                           reach, out, err) < 0)
        return error_wrap(err, "file \"%s\"", piece.file->path);
    return 0;
}

struct tensor_read {
    struct tensor_reader *reader;
    uint64_t offset;
    void *out;
    size_t size;
};

static int run_program(void *context, struct error *err)
{
    const struct tensor_read *read = context;

    return program_read(read->reader->program, read->offset, read->out, read->size, open_window,
                        read->reader, err);
}

/* Each read of a transposed tensor passes over all of its stored rows, so it pays to read ahead.
 * Where the budget has no room for that, the reply is merely slower. */
static bool reads_ahead(const struct tensor_read *read)
{
    struct tensor_reader *reader = read->reader;
    struct error ignored;

    if (!reader->ahead && read->offset + read->size < reader->tensor.expr->type.bytes &&
        read->size < AHEAD_SIZE / 2 && program_transposes(reader->program))
        reader->ahead = budget_take(reader->budget, AHEAD_SIZE, 0, &ignored);
    return reader->ahead != NULL;
}

static int read_through_ahead(struct tensor_read read, struct error *err)
{
    struct tensor_reader *reader = read.reader;

    for (size_t done = 0, step; done < read.size; done += step) {
        uint64_t at = read.offset + done;

        if (at < reader->ahead_start || at >= reader->ahead_end) {
            struct tensor_read fill = {reader, at, reader->ahead,
                                       min_u64(reader->tensor.expr->type.bytes - at, AHEAD_SIZE)};

            reader->ahead_start = reader->ahead_end = at;
            if (blob_guard(run_program, &fill, err) < 0)
                return -1;
            reader->ahead_end += fill.size;
        }
        step = min_u64(read.size - done, reader->ahead_end - at);
        memcpy((uint8_t *)read.out + done, reader->ahead + (at - reader->ahead_start), step);
    }
    return 0;
}

int tensor_reader_read(struct tensor_reader *reader, uint64_t offset, void *out, size_t size,
                       struct error *err)
{
    struct tensor_read read = {reader, offset, out, size};

    if (size == 0)
        return 0;
    if (compile(reader, err) < 0 || (reads_ahead(&read) ? read_through_ahead(read, err)
                                                        : blob_guard(run_program, &read, err)) < 0)
        return error_wrap(err, "tensor \"%s\"", reader->tensor.name);
    return 0;
}

struct tensor_hint {
    struct tensor_reader *reader;
    uint64_t stored_bytes;
};

static void hint_span(void *context, struct program_source source, uint64_t start, uint64_t end)
{
    struct tensor_hint *hint = context;
    struct model_piece piece = leaf_piece(source.leaf, source.slice, hint->reader->rank);

    file_reader_hint(&hint->reader->slots[0], &piece.file->map, piece.location + start,
                     min_u64(end - start, HINT_SPAN_MAX));
    hint->stored_bytes += end - start;
}

/* A tensor that lies in one blob needs no gather to tell which. Returns whether it does. */
static bool hint_small(struct tensor_hint *hint, const struct expr *expr)
{
    if (expr_part_count(expr) != 1)
        return false;

    struct expr_part part = expr_part_at(expr, 0);

    if (part.stored->bytes == 0 || part.stored->bytes > FILE_BLOB_SIZE ||
        !leaf_is_one_piece(part.leaf))
        return false;
    hint_span(hint, (struct program_source){.leaf = part.leaf}, 0, part.stored->bytes);
    return true;
}

uint64_t tensor_reader_hint(struct tensor_reader *reader, uint64_t offset, uint64_t size)
{
    struct tensor_hint hint = {reader, 0};
    struct error ignored;

    if (size > 0 && !hint_small(&hint, reader->tensor.expr) && compile(reader, &ignored) == 0)
        program_spans(reader->program, offset, size, hint_span, &hint);
    return hint.stored_bytes;
}

int tensor_reader_check(const struct named_expr *tensor, struct error *err)
{
    const struct program *program;
    struct arena arena = {0};
    int rc;

    for (size_t i = 0; i < expr_part_count(tensor->expr); i++) {
        struct expr_part part = expr_part_at(tensor->expr, i);
        const struct leaf *leaf = part.leaf;

        if (leaf->unsettled && leaf->source->unmerged)
            return error_set_code(err, CODE_UNMERGED_TENSORS,
                                  "tensor \"%.300s\" %s; leave it out with exclude=, or take it as "
                                  "it is with replicas=first",
                                  part.stored->name, leaf->source->unmerged);
        if (leaf->unsettled)
            return error_set_code(err, CODE_REPLICAS_DIFFER,
                                  "the copies of tensor \"%s\" differ between ranks; take the "
                                  "lowest rank's with replicas=first, name the layout that cut it "
                                  "with from=, or fetch each rank's own with layout=source",
                                  part.stored->name);
    }
    /* Commit proved that the slices cover the tensor, so whole bytes can always be gathered. */
    if (dtype_bits(tensor->expr->type.dtype) % 8 == 0)
        return 0;
    rc = program_compile(tensor->expr, leaf_slices, &arena, &program, err);
    arena_release(&arena);
    return rc < 0 ? error_wrap(err, "tensor \"%s\"", tensor->name) : 0;
}

int tensor_reader_read_whole(const struct view_inputs *inputs, int64_t rank,
                             const struct named_expr *tensor, void *out, struct error *err)
{
    struct tensor_reader reader;
    int rc;

    tensor_reader_init(&reader, inputs, rank);
    tensor_reader_start(&reader, tensor);
    rc = tensor_reader_read(&reader, 0, out, tensor->expr->type.bytes, err);
    tensor_reader_release(&reader);
    return rc;
}
