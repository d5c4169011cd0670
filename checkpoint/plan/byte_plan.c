#include "checkpoint/plan/byte_plan.h"

#include <string.h>

#include "base/checked.h"
#include "base/mem.h"
#include "storage/blobs/reader.h"

/* The scout moves in steps that each need about one blob. A thin slice of a wide tensor needs many
 * stored bytes for each of its own, so its steps are short. */
enum {
    READ_AHEAD_STEP_MIN = 4 << 10,
    READ_AHEAD_STEP_FIRST = 256 << 10,
    READ_AHEAD_STEP_MAX = FILE_BLOB_SIZE
};

void byte_plan_init(struct byte_plan *plan, struct output_origin origin)
{
    *plan = (struct byte_plan){.read_ahead_step = READ_AHEAD_STEP_FIRST};
    output_reader_init(&plan->reader, origin);
    output_reader_init(&plan->read_ahead, origin);
}

void byte_plan_release(struct byte_plan *plan)
{
    output_reader_release(&plan->reader);
    output_reader_release(&plan->read_ahead);
    buffer_release(&plan->literals);
    free(plan->segments);
    plan->segments = NULL;
}

int byte_plan_add_output(struct byte_plan *plan, const struct output *output, uint64_t offset,
                         uint64_t size, struct error *err)
{
    if (size == 0)
        return 0;
    if (size > INT64_MAX - plan->size)
        return error_set(err, ERROR_TOO_LARGE, "the file would have more than 2^63 bytes");
    if (mem_reserve(&plan->segments, &plan->capacity, plan->count + 1, sizeof *plan->segments,
                    err) < 0)
        return -1;
    plan->segments[plan->count++] = (struct segment){plan->size, output, offset};
    plan->size += size;
    return 0;
}

int byte_plan_add_literals(struct byte_plan *plan, struct error *err)
{
    size_t first = plan->literals_placed;

    plan->literals_placed = plan->literals.size;
    return byte_plan_add_output(plan, NULL, first, plan->literals.size - first, err);
}

void byte_plan_hash(const struct byte_plan *plan, struct hasher *hasher)
{
    hasher_add_u64(hasher, plan->size);
    hasher_add_u64(hasher, plan->literals.size);
    hasher_add(hasher, plan->literals.data, plan->literals.size);
    for (size_t i = 0; i < plan->count; i++) {
        const struct segment *segment = &plan->segments[i];
        const uint64_t place[] = {segment->start, segment->offset, segment->output != NULL};

        hasher_add(hasher, place, sizeof place);
        if (segment->output)
            output_hash(segment->output, hasher);
    }
}

size_t byte_plan_memory(const struct byte_plan *plan)
{
    return plan->literals.capacity + plan->capacity * sizeof *plan->segments;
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

/* Hints at the rest of a step, as far as its segment goes. */
static void read_ahead_once(struct byte_plan *plan, uint64_t horizon)
{
    size_t index = find_segment(plan, plan->read_ahead_end);
    const struct segment *segment = &plan->segments[index];
    uint64_t size = min_u64(min_u64(segment_end(plan, index), horizon) - plan->read_ahead_end,
                            plan->read_ahead_step);
    uint64_t stored = 0;

    if (segment->output)
        stored = output_reader_hint(&plan->read_ahead, segment->output,
                                    segment->offset + plan->read_ahead_end - segment->start, size);
    if (stored > 0)
        plan->read_ahead_step = max_u64(
            READ_AHEAD_STEP_MIN, min_u64(size * FILE_BLOB_SIZE / stored, READ_AHEAD_STEP_MAX));
    plan->read_ahead_end += size;
}

static void read_ahead(struct byte_plan *plan, uint64_t offset, size_t size, uint64_t horizon)
{
    /* A reader that has only just started, or jumped, earns its read-ahead block by block. */
    unsigned blobs = offset == plan->read_end && offset > 0 ? BLOB_READ_AHEAD : 1;

    if (offset < plan->read_end || offset > plan->read_ahead_end)
        plan->read_ahead_end = offset;
    plan->read_end = offset + size;
    horizon = min_u64(horizon, plan->size);
    while (plan->read_ahead_end < min_u64(horizon, plan->read_end + blobs * plan->read_ahead_step))
        read_ahead_once(plan, horizon);
}

int byte_plan_read(struct byte_plan *plan, uint64_t offset, uint8_t *out, size_t size,
                   uint64_t horizon, struct error *err)
{
    read_ahead(plan, offset, size, horizon);
    for (size_t index = find_segment(plan, offset); size > 0; index++) {
        const struct segment *segment = &plan->segments[index];
        uint64_t from = segment->offset + offset - segment->start;
        size_t step = min_u64(size, segment_end(plan, index) - offset);

        if (!segment->output)
            memcpy(out, plan->literals.data + from, step);
        else if (output_reader_read(&plan->reader, segment->output, from, out, step, err) < 0)
            return -1;
        offset += step;
        out += step;
        size -= step;
    }
    return 0;
}
