#include "checkpoint/record/chunker.h"

#include <libdeflate.h>

#include "base/checked.h"
#include "base/mem.h"

_Static_assert((int)FILE_BLOB_SIZE <= (int)BLOB_SIZE, "a buffer holds a whole blob");

/* Blobs of small pieces and of the skeleton are filled on the heap and copied into every saved
 * start of an upload, so they are smaller than data blobs. A mark is a lane above an address within
 * that lane. */
enum { SHARED_BLOB_SIZE = 1 << 20, MARK_LANE_SHIFT = 60 };

struct lane_blob {
    size_t number; /* The writer's. */
    uint32_t size, head_crc;
};

void chunker_release(struct chunker *chunker)
{
    for (size_t i = 0; i < LANE_COUNT; i++) {
        mem_free(chunker->lanes[i].blobs);
        buffer_release(&chunker->lanes[i].open);
    }
    mem_free(chunker->spans);
    *chunker = (struct chunker){0};
}

static enum lane_kind lane_of(uint64_t mark)
{
    return (enum lane_kind)(mark >> MARK_LANE_SHIFT);
}

static size_t open_size(const struct chunker *chunker, enum lane_kind kind)
{
    if (kind == LANE_DATA)
        return chunker->buffer ? blob_buffer_size(chunker->buffer) : 0;
    return chunker->lanes[kind].open.size;
}

/* The mark of the first byte of the lane's unfinished blob. */
static uint64_t open_mark(const struct chunker *chunker, enum lane_kind kind)
{
    return (uint64_t)kind << MARK_LANE_SHIFT | chunker->lanes[kind].count * FILE_BLOB_SIZE;
}

static uint32_t head_crc_of(const struct buffer *blob)
{
    return libdeflate_crc32(0, blob->data, min_u64(blob->size, FILE_HEAD_SIZE));
}

static int append_data(struct chunker *chunker, const uint8_t *data, size_t size, struct error *err)
{
    size_t used = open_size(chunker, LANE_DATA);

    if (used < FILE_HEAD_SIZE)
        chunker->head_crc = libdeflate_crc32(used > 0 ? chunker->head_crc : 0, data,
                                             min_u64(size, FILE_HEAD_SIZE - used));
    return blob_writer_append(chunker->writer, &chunker->buffer, data, size, err);
}

static int submit_open(struct chunker *chunker, enum lane_kind kind, struct error *err)
{
    struct lane *lane = &chunker->lanes[kind];
    struct lane_blob blob = {.size = (uint32_t)open_size(chunker, kind)};

    if (blob.size == 0)
        return 0;
    blob.head_crc = kind == LANE_DATA ? chunker->head_crc : head_crc_of(&lane->open);
    if (mem_reserve(&lane->blobs, &lane->capacity, lane->count + 1, sizeof blob, err) < 0)
        return -1;
    if ((kind == LANE_DATA
             ? blob_writer_submit(chunker->writer, &chunker->buffer, &blob.number, err)
             : blob_writer_put(chunker->writer, lane->open.data, blob.size, &blob.number, err)) < 0)
        return -1;
    buffer_clear(&lane->open);
    lane->blobs[lane->count++] = blob;
    return 0;
}

/* A piece never extends the span before it, so that it can be moved to another lane later. */
static int add_span(struct chunker *chunker, uint64_t mark, size_t size, struct error *err)
{
    size_t count = chunker->span_count;

    if (count > chunker->piece_first_span &&
        chunker->spans[count - 1].target + chunker->spans[count - 1].size == mark) {
        chunker->spans[count - 1].size += size;
    } else {
        if (mem_reserve(&chunker->spans, &chunker->span_capacity, count + 1, sizeof *chunker->spans,
                        err) < 0)
            return -1;
        chunker->spans[chunker->span_count++] = (struct file_span){chunker->size, size, mark};
    }
    chunker->size += size;
    return 0;
}

static int add_to_lane(struct chunker *chunker, enum lane_kind kind, struct bytes bytes,
                       struct error *err)
{
    size_t full = kind == LANE_DATA ? FILE_BLOB_SIZE : SHARED_BLOB_SIZE;

    while (bytes.size > 0) {
        size_t used = open_size(chunker, kind), step = min_u64(bytes.size, full - used);

        if ((kind == LANE_DATA
                 ? append_data(chunker, bytes.data, step, err)
                 : buffer_append(&chunker->lanes[kind].open, bytes.data, step, err)) < 0 ||
            add_span(chunker, open_mark(chunker, kind) + used, step, err) < 0)
            return -1;
        if (used + step == full && submit_open(chunker, kind, err) < 0)
            return -1;
        bytes.data += step;
        bytes.size -= step;
    }
    return 0;
}

int chunker_add_skeleton(struct chunker *chunker, struct bytes bytes, struct error *err)
{
    return add_to_lane(chunker, LANE_SKELETON, bytes, err);
}

int chunker_begin_piece(struct chunker *chunker, bool large, struct error *err)
{
    enum lane_kind kind = large ? LANE_DATA : LANE_SMALL;

    if (!large && open_size(chunker, kind) > SHARED_BLOB_SIZE - FILE_SMALL_BELOW &&
        submit_open(chunker, kind, err) < 0)
        return -1;
    chunker->piece_lane = kind;
    chunker->piece_mark = open_mark(chunker, kind) + open_size(chunker, kind);
    chunker->piece_first_span = chunker->span_count;
    chunker->piece_size = 0;
    return 0;
}

/* The piece turned out large: its bytes leave the end of the small pieces' blob. */
static int move_to_data_lane(struct chunker *chunker, struct error *err)
{
    struct buffer *blob = &chunker->lanes[LANE_SMALL].open;
    uint64_t mark = open_mark(chunker, LANE_DATA);

    if (chunker->piece_size > 0) {
        size_t start = blob->size - chunker->piece_size;

        if (append_data(chunker, blob->data + start, chunker->piece_size, err) < 0)
            return -1;
        blob->size = start;
    }
    for (size_t i = chunker->piece_first_span; i < chunker->span_count; i++) {
        struct file_span *span = &chunker->spans[i];

        if (lane_of(span->target) == LANE_SMALL)
            span->target = mark + (span->target - chunker->piece_mark);
    }
    chunker->piece_lane = LANE_DATA;
    chunker->piece_mark = mark;
    return 0;
}

int chunker_add_piece(struct chunker *chunker, struct bytes bytes, struct error *err)
{
    if (chunker->piece_lane == LANE_SMALL && chunker->piece_size + bytes.size >= FILE_SMALL_BELOW &&
        move_to_data_lane(chunker, err) < 0)
        return -1;
    chunker->piece_size += bytes.size;
    return add_to_lane(chunker, chunker->piece_lane, bytes, err);
}

int chunker_end_piece(struct chunker *chunker, uint64_t *mark, struct bytes *small,
                      struct error *err)
{
    const struct buffer *blob = &chunker->lanes[LANE_SMALL].open;
    size_t size = chunker->piece_size;

    *mark = size ? chunker->piece_mark : 0;
    *small = (struct bytes){(const uint8_t *)"", 0};
    if (chunker->piece_lane == LANE_DATA)
        return submit_open(chunker, LANE_DATA, err);
    if (size > 0)
        *small = (struct bytes){blob->data + blob->size - size, size};
    return 0;
}

int chunker_break_off(struct chunker *chunker, struct error *err)
{
    return submit_open(chunker, LANE_DATA, err);
}

int chunker_end(struct chunker *chunker, struct error *err)
{
    for (enum lane_kind kind = 0; kind < LANE_COUNT; kind++) {
        if (submit_open(chunker, kind, err) < 0)
            return -1;
        buffer_release(&chunker->lanes[kind].open);
    }
    return 0;
}

static size_t described_blobs(const struct lane *lane)
{
    return lane->count + (lane->open.size > 0);
}

uint64_t chunker_address(const struct chunker *chunker, uint64_t mark)
{
    uint64_t address = mark & (((uint64_t)1 << MARK_LANE_SHIFT) - 1);

    for (enum lane_kind kind = 0; kind < lane_of(mark); kind++)
        address += described_blobs(&chunker->lanes[kind]) * FILE_BLOB_SIZE;
    return address;
}

static int describe_blobs(const struct chunker *chunker, struct file_record *record,
                          struct error *err)
{
    struct file_blob *blob;
    size_t count = 0;

    for (size_t kind = 0; kind < LANE_COUNT; kind++)
        count += described_blobs(&chunker->lanes[kind]);
    if (!(blob = arena_alloc(&record->arena, count, sizeof *blob, err)))
        return -1;
    record->map.blobs = blob;
    record->map.blob_count = count;
    record->has_head_crcs = count > 0;
    for (const struct lane *lane = chunker->lanes; lane < chunker->lanes + LANE_COUNT; lane++) {
        for (size_t i = 0; i < lane->count; i++, blob++) {
            blob->digest = blob_writer_digest(chunker->writer, lane->blobs[i].number);
            blob->size = lane->blobs[i].size;
            blob->head_crc = lane->blobs[i].head_crc;
        }
        if (lane->open.size == 0)
            continue;
        blob->digest = digest_of(lane->open.data, lane->open.size);
        blob->size = (uint32_t)lane->open.size;
        blob->head_crc = head_crc_of(&lane->open);
        if (!(blob->held = arena_copy(&record->arena, lane->open.data, blob->size, err)))
            return -1;
        blob++;
    }
    return 0;
}

int chunker_describe(const struct chunker *chunker, struct file_record *record, struct error *err)
{
    struct file_span *spans = arena_alloc(&record->arena, chunker->span_count, sizeof *spans, err);
    uint64_t unstored = open_mark(chunker, LANE_DATA);
    bool complete = true;
    size_t count = 0;

    if (!spans || describe_blobs(chunker, record, err) < 0)
        return -1;
    for (size_t i = 0; i < chunker->span_count && complete; i++) {
        struct file_span span = chunker->spans[i];

        complete = lane_of(span.target) != LANE_DATA || span.target + span.size <= unstored;
        if (!complete)
            span.size = span.target < unstored ? unstored - span.target : 0;
        span.target = chunker_address(chunker, span.target);
        if (count > 0 && spans[count - 1].target + spans[count - 1].size == span.target)
            spans[count - 1].size += span.size;
        else if (span.size > 0)
            spans[count++] = span;
        record->bytes = span.start + span.size;
    }
    record->spans = spans;
    record->span_count = count;
    return 0;
}
