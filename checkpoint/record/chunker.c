#include "checkpoint/record/chunker.h"

#include <libdeflate.h>

#include "base/checked.h"
#include "base/mem.h"

_Static_assert((int)FILE_BLOB_SIZE <= (int)BLOB_SIZE, "a buffer holds a whole blob");

/* Packs and skeleton blobs are filled on the heap and copied into every saved start of an upload,
 * so they are smaller than data blobs. A mark is a lane above an address within that lane. */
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
    mem_free(chunker->runs);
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

/* A piece never extends the run before it, so that it can be moved to another lane later. */
static int add_run(struct chunker *chunker, uint64_t mark, size_t size, struct error *err)
{
    size_t count = chunker->run_count;

    if (count > chunker->piece_first_run &&
        chunker->runs[count - 1].target + chunker->runs[count - 1].size == mark) {
        chunker->runs[count - 1].size += size;
    } else {
        if (mem_reserve(&chunker->runs, &chunker->run_capacity, count + 1, sizeof *chunker->runs,
                        err) < 0)
            return -1;
        chunker->runs[chunker->run_count++] = (struct file_span){chunker->size, size, mark};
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
            add_run(chunker, open_mark(chunker, kind) + used, step, err) < 0)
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
    enum lane_kind kind = large ? LANE_DATA : LANE_PACK;

    if (!large && open_size(chunker, kind) > SHARED_BLOB_SIZE - FILE_PACK_BELOW &&
        submit_open(chunker, kind, err) < 0)
        return -1;
    chunker->piece_lane = kind;
    chunker->piece_mark = open_mark(chunker, kind) + open_size(chunker, kind);
    chunker->piece_first_run = chunker->run_count;
    chunker->piece_size = 0;
    return 0;
}

/* The piece turned out large: its bytes leave the end of the pack. */
static int unpack_piece(struct chunker *chunker, struct error *err)
{
    struct buffer *pack = &chunker->lanes[LANE_PACK].open;
    uint64_t mark = open_mark(chunker, LANE_DATA);

    if (chunker->piece_size > 0) {
        size_t start = pack->size - chunker->piece_size;

        if (append_data(chunker, pack->data + start, chunker->piece_size, err) < 0)
            return -1;
        pack->size = start;
    }
    for (size_t i = chunker->piece_first_run; i < chunker->run_count; i++) {
        struct file_span *run = &chunker->runs[i];

        if (lane_of(run->target) == LANE_PACK)
            run->target = mark + (run->target - chunker->piece_mark);
    }
    chunker->piece_lane = LANE_DATA;
    chunker->piece_mark = mark;
    return 0;
}

int chunker_add_piece(struct chunker *chunker, struct bytes bytes, struct error *err)
{
    if (chunker->piece_lane == LANE_PACK && chunker->piece_size + bytes.size >= FILE_PACK_BELOW &&
        unpack_piece(chunker, err) < 0)
        return -1;
    chunker->piece_size += bytes.size;
    return add_to_lane(chunker, chunker->piece_lane, bytes, err);
}

int chunker_end_piece(struct chunker *chunker, uint64_t *mark, struct bytes *packed,
                      struct error *err)
{
    const struct buffer *pack = &chunker->lanes[LANE_PACK].open;
    size_t size = chunker->piece_size;

    *mark = size ? chunker->piece_mark : 0;
    *packed = (struct bytes){(const uint8_t *)"", 0};
    if (chunker->piece_lane == LANE_DATA)
        return submit_open(chunker, LANE_DATA, err);
    if (size > 0)
        *packed = (struct bytes){pack->data + pack->size - size, size};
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
    struct file_span *runs = arena_alloc(&record->arena, chunker->run_count, sizeof *runs, err);
    uint64_t unstored = open_mark(chunker, LANE_DATA);
    bool complete = true;
    size_t count = 0;

    if (!runs || describe_blobs(chunker, record, err) < 0)
        return -1;
    for (size_t i = 0; i < chunker->run_count && complete; i++) {
        struct file_span run = chunker->runs[i];

        complete = lane_of(run.target) != LANE_DATA || run.target + run.size <= unstored;
        if (!complete)
            run.size = run.target < unstored ? unstored - run.target : 0;
        run.target = chunker_address(chunker, run.target);
        if (count > 0 && runs[count - 1].target + runs[count - 1].size == run.target)
            runs[count - 1].size += run.size;
        else if (run.size > 0)
            runs[count++] = run;
        record->bytes = run.start + run.size;
    }
    record->runs = runs;
    record->run_count = count;
    return 0;
}
