#include "checkpoint/plan/byte_plan.h"

#include <string.h>

#include "base/checked.h"
#include "base/mem.h"
#include "checkpoint/plan/leaf.h"
#include "storage/blobs/reader.h"

/* Read-ahead moves in steps that each need about one blob. A thin slice of a wide tensor needs many
 * stored bytes for each of its own, so its steps are short. */
enum {
    READ_AHEAD_STEP_MIN = 4 << 10,
    READ_AHEAD_STEP_FIRST = 256 << 10,
    READ_AHEAD_STEP_MAX = FILE_BLOB_SIZE
};

struct segment {
    uint64_t start;                  /* In the file. It ends where the next one starts. */
    const struct named_expr *tensor; /* NULL for literal bytes. */
    uint64_t offset;                 /* In the tensor, or in the plan's literals. */
};

void byte_plan_release(struct byte_plan *plan)
{
    buffer_release(&plan->literals);
    mem_free(plan->segments);
    *plan = (struct byte_plan){0};
}

int byte_plan_add_tensor(struct byte_plan *plan, const struct named_expr *tensor, uint64_t offset,
                         uint64_t size, struct error *err)
{
    if (size == 0)
        return 0;
    if (size > INT64_MAX - plan->size)
        return error_set(err, ERROR_TOO_LARGE, "the file would have more than 2^63 bytes");
    if (mem_reserve(&plan->segments, &plan->capacity, plan->count + 1, sizeof *plan->segments,
                    err) < 0)
        return -1;
    plan->segments[plan->count++] = (struct segment){plan->size, tensor, offset};
    plan->size += size;
    return 0;
}

int byte_plan_add_literals(struct byte_plan *plan, struct error *err)
{
    size_t first = plan->literals_placed;

    plan->literals_placed = plan->literals.size;
    return byte_plan_add_tensor(plan, NULL, first, plan->literals.size - first, err);
}

struct digest byte_plan_identity(const struct byte_plan *plan, const struct digest *origin)
{
    struct hasher hasher;

    hasher_init(&hasher);
    hasher_add_text(&hasher, "plan");
    hasher_add(&hasher, origin, sizeof *origin);
    hasher_add_u64(&hasher, plan->size);
    hasher_add_u64(&hasher, plan->literals.size);
    hasher_add(&hasher, plan->literals.data, plan->literals.size);
    for (size_t i = 0; i < plan->count; i++) {
        const struct segment *segment = &plan->segments[i];
        const uint64_t place[] = {segment->start, segment->offset, segment->tensor != NULL};

        hasher_add(&hasher, place, sizeof place);
        if (segment->tensor)
            expr_hash(segment->tensor->expr, leaf_hash, &hasher);
    }
    return hasher_finish(&hasher);
}

size_t byte_plan_seal(struct byte_plan *plan)
{
    /* A buffer keeps room for a NUL. */
    plan->literals.capacity = min_u64(plan->literals.capacity, plan->literals.size + 1);
    mem_shrink(&plan->literals.data, plan->literals.capacity);
    plan->capacity = plan->count;
    mem_shrink(&plan->segments, plan->count * sizeof *plan->segments);
    return plan->literals.capacity + plan->capacity * sizeof *plan->segments;
}

void byte_plan_reader_init(struct byte_plan_reader *reader, const struct byte_plan *plan,
                           const struct view_inputs *inputs, int64_t rank)
{
    *reader = (struct byte_plan_reader){.plan = plan, .read_ahead_step = READ_AHEAD_STEP_FIRST};
    tensor_reader_init(&reader->reading.reader, inputs, rank);
    tensor_reader_init(&reader->ahead.reader, inputs, rank);
    reader->reading.segment = reader->ahead.segment = SIZE_MAX;
}

void byte_plan_reader_release(struct byte_plan_reader *reader)
{
    tensor_reader_release(&reader->reading.reader);
    tensor_reader_release(&reader->ahead.reader);
}

static size_t find_segment(const struct byte_plan *plan, uint64_t offset)
{
    size_t low = 0, high = plan->count;

    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        if (plan->segments[middle].start <= offset)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static uint64_t segment_end(const struct byte_plan *plan, size_t index)
{
    return index + 1 < plan->count ? plan->segments[index + 1].start : plan->size;
}

static struct tensor_reader *move_to(struct byte_plan_cursor *cursor, const struct byte_plan *plan,
                                     size_t index)
{
    if (cursor->segment != index)
        tensor_reader_start(&cursor->reader, plan->segments[index].tensor);
    cursor->segment = index;
    return &cursor->reader;
}

/* Hints at the rest of a step, as far as its segment goes. */
static void read_ahead_once(struct byte_plan_reader *reader, uint64_t horizon)
{
    const struct byte_plan *plan = reader->plan;
    uint64_t offset = reader->read_ahead_end;
    size_t index = find_segment(plan, offset);
    const struct segment *segment = &plan->segments[index];
    uint64_t size =
        min_u64(min_u64(segment_end(plan, index), horizon) - offset, reader->read_ahead_step);
    uint64_t stored = 0;

    if (segment->tensor)
        stored = tensor_reader_hint(move_to(&reader->ahead, plan, index),
                                    segment->offset + offset - segment->start, size);
    if (stored > 0)
        reader->read_ahead_step = max_u64(
            READ_AHEAD_STEP_MIN, min_u64(size * FILE_BLOB_SIZE / stored, READ_AHEAD_STEP_MAX));
    reader->read_ahead_end += size;
}

static void read_ahead(struct byte_plan_reader *reader, uint64_t offset, size_t size,
                       uint64_t horizon)
{
    if (offset != reader->read_end)
        reader->read_start = offset;
    if (offset < reader->read_end || offset > reader->read_ahead_end)
        reader->read_ahead_end = offset;
    reader->read_end = offset + size;

    /* A reader that has only just started, or jumped, looks further the more it has read. */
    uint64_t earned = min_u64(offset - reader->read_start, READ_AHEAD_STEP_MAX) * BLOB_READ_AHEAD;

    horizon = min_u64(min_u64(horizon, reader->plan->size), reader->read_end + earned);
    while (reader->read_ahead_end <
           min_u64(horizon, reader->read_end + BLOB_READ_AHEAD * reader->read_ahead_step))
        read_ahead_once(reader, horizon);
}

int byte_plan_read(struct byte_plan_reader *reader, uint64_t offset, uint8_t *out, size_t size,
                   uint64_t horizon, struct error *err)
{
    const struct byte_plan *plan = reader->plan;

    read_ahead(reader, offset, size, horizon);
    for (size_t index = find_segment(plan, offset); size > 0; index++) {
        const struct segment *segment = &plan->segments[index];
        uint64_t from = segment->offset + offset - segment->start;
        size_t step = min_u64(size, segment_end(plan, index) - offset);

        if (!segment->tensor)
            memcpy(out, plan->literals.data + from, step);
        else if (tensor_reader_read(move_to(&reader->reading, plan, index), from, out, step, err) <
                 0)
            return -1;
        offset += step;
        out += step;
        size -= step;
    }
    return 0;
}
