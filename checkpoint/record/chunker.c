#include "checkpoint/record/chunker.h"

#include "base/checked.h"
#include "base/mem.h"

_Static_assert((int)FILE_BLOB_SIZE <= (int)BLOB_SIZE, "a draft holds a whole blob");

/* Packs and skeleton blobs are filled on the heap and copied into every saved start of an upload,
 * so they are smaller than data blobs. A mark is a lane above an address within that lane. */
enum { SHARED_BLOB_SIZE = 1 << 20, MARK_LANE_SHIFT = 60 };

struct lane_blob {
    size_t number; /* The writer's. */
    uint32_t size;
};

void cutter_release(struct cutter *cutter)
{
    for (size_t i = 0; i < LANE_COUNT; i++) {
        free(cutter->lanes[i].blobs);
        buffer_release(&cutter->lanes[i].open);
    }
    free(cutter->runs);
    *cutter = (struct cutter){0};
}

static enum lane_kind lane_of(uint64_t mark)
{
    return (enum lane_kind)(mark >> MARK_LANE_SHIFT);
}

static size_t open_size(const struct cutter *cutter, enum lane_kind kind)
{
    if (kind == LANE_DATA)
        return cutter->draft ? blob_draft_size(cutter->draft) : 0;
    return cutter->lanes[kind].open.size;
}

/* The mark of the first byte of the lane's unfinished blob. */
static uint64_t open_mark(const struct cutter *cutter, enum lane_kind kind)
{
    return (uint64_t)kind << MARK_LANE_SHIFT | cutter->lanes[kind].count * FILE_BLOB_SIZE;
}

static int submit_open(struct cutter *cutter, enum lane_kind kind, struct error *err)
{
    struct lane *lane = &cutter->lanes[kind];
    struct lane_blob blob = {.size = (uint32_t)open_size(cutter, kind)};

    if (blob.size == 0)
        return 0;
    if (mem_reserve(&lane->blobs, &lane->capacity, lane->count + 1, sizeof blob, err) < 0)
        return -1;
    if ((kind == LANE_DATA
             ? blob_writer_submit(cutter->writer, &cutter->draft, &blob.number, err)
             : blob_writer_put(cutter->writer, lane->open.data, blob.size, &blob.number, err)) < 0)
        return -1;
    buffer_clear(&lane->open);
    lane->blobs[lane->count++] = blob;
    return 0;
}

/* A piece starts a run of its own, so that it can still change lanes. */
static int add_run(struct cutter *cutter, uint64_t mark, size_t size, struct error *err)
{
    size_t count = cutter->run_count;

    if (count > cutter->piece_first_run &&
        cutter->runs[count - 1].target + cutter->runs[count - 1].size == mark) {
        cutter->runs[count - 1].size += size;
    } else {
        if (mem_reserve(&cutter->runs, &cutter->run_capacity, count + 1, sizeof *cutter->runs,
                        err) < 0)
            return -1;
        cutter->runs[cutter->run_count++] = (struct file_span){cutter->size, size, mark};
    }
    cutter->size += size;
    return 0;
}

static int add_to_lane(struct cutter *cutter, enum lane_kind kind, struct bytes bytes,
                       struct error *err)
{
    size_t full = kind == LANE_DATA ? FILE_BLOB_SIZE : SHARED_BLOB_SIZE;

    while (bytes.size > 0) {
        size_t used = open_size(cutter, kind), step = min_u64(bytes.size, full - used);

        if ((kind == LANE_DATA
                 ? blob_writer_append(cutter->writer, &cutter->draft, bytes.data, step, err)
                 : buffer_append(&cutter->lanes[kind].open, bytes.data, step, err)) < 0 ||
            add_run(cutter, open_mark(cutter, kind) + used, step, err) < 0)
            return -1;
        if (used + step == full && submit_open(cutter, kind, err) < 0)
            return -1;
        bytes.data += step;
        bytes.size -= step;
    }
    return 0;
}

int cutter_add_skeleton(struct cutter *cutter, struct bytes bytes, struct error *err)
{
    return add_to_lane(cutter, LANE_SKELETON, bytes, err);
}

int cutter_begin_piece(struct cutter *cutter, bool large, struct error *err)
{
    enum lane_kind kind = large ? LANE_DATA : LANE_PACK;

    if (!large && open_size(cutter, kind) > SHARED_BLOB_SIZE - FILE_PACK_BELOW &&
        submit_open(cutter, kind, err) < 0)
        return -1;
    cutter->piece_lane = kind;
    cutter->piece_mark = open_mark(cutter, kind) + open_size(cutter, kind);
    cutter->piece_first_run = cutter->run_count;
    cutter->piece_size = 0;
    return 0;
}

/* The piece turned out large: its bytes leave the end of the pack. */
static int unpack_piece(struct cutter *cutter, struct error *err)
{
    struct buffer *pack = &cutter->lanes[LANE_PACK].open;
    uint64_t mark = open_mark(cutter, LANE_DATA);

    if (cutter->piece_size > 0) {
        size_t start = pack->size - cutter->piece_size;

        if (blob_writer_append(cutter->writer, &cutter->draft, pack->data + start,
                               cutter->piece_size, err) < 0)
            return -1;
        pack->size = start;
    }
    for (size_t i = cutter->piece_first_run; i < cutter->run_count; i++) {
        struct file_span *run = &cutter->runs[i];

        if (lane_of(run->target) == LANE_PACK)
            run->target = mark + (run->target - cutter->piece_mark);
    }
    cutter->piece_lane = LANE_DATA;
    cutter->piece_mark = mark;
    return 0;
}

int cutter_add_piece(struct cutter *cutter, struct bytes bytes, struct error *err)
{
    if (cutter->piece_lane == LANE_PACK && cutter->piece_size + bytes.size >= FILE_PACK_BELOW &&
        unpack_piece(cutter, err) < 0)
        return -1;
    cutter->piece_size += bytes.size;
    return add_to_lane(cutter, cutter->piece_lane, bytes, err);
}

int cutter_end_piece(struct cutter *cutter, uint64_t *mark, struct bytes *packed, struct error *err)
{
    const struct buffer *pack = &cutter->lanes[LANE_PACK].open;
    size_t size = cutter->piece_size;

    *mark = size ? cutter->piece_mark : 0;
    *packed = (struct bytes){(const uint8_t *)"", 0};
    if (cutter->piece_lane == LANE_DATA)
        return submit_open(cutter, LANE_DATA, err);
    if (size > 0)
        *packed = (struct bytes){pack->data + pack->size - size, size};
    return 0;
}

int cutter_break_off(struct cutter *cutter, struct error *err)
{
    return submit_open(cutter, LANE_DATA, err);
}

int cutter_end(struct cutter *cutter, struct error *err)
{
    for (enum lane_kind kind = 0; kind < LANE_COUNT; kind++) {
        if (submit_open(cutter, kind, err) < 0)
            return -1;
        buffer_release(&cutter->lanes[kind].open);
    }
    return 0;
}

static size_t described_blobs(const struct lane *lane)
{
    return lane->count + (lane->open.size > 0);
}

uint64_t cutter_address(const struct cutter *cutter, uint64_t mark)
{
    uint64_t address = mark & (((uint64_t)1 << MARK_LANE_SHIFT) - 1);

    for (enum lane_kind kind = 0; kind < lane_of(mark); kind++)
        address += described_blobs(&cutter->lanes[kind]) * FILE_BLOB_SIZE;
    return address;
}

static int describe_blobs(const struct cutter *cutter, struct file_record *record,
                          struct error *err)
{
    struct file_blob *blob;
    size_t count = 0;

    for (size_t kind = 0; kind < LANE_COUNT; kind++)
        count += described_blobs(&cutter->lanes[kind]);
    if (!(blob = arena_alloc(&record->arena, count, sizeof *blob, err)))
        return -1;
    record->map.blobs = blob;
    record->map.blob_count = count;
    for (const struct lane *lane = cutter->lanes; lane < cutter->lanes + LANE_COUNT; lane++) {
        for (size_t i = 0; i < lane->count; i++, blob++) {
            blob->digest = blob_writer_digest(cutter->writer, lane->blobs[i].number);
            blob->size = lane->blobs[i].size;
        }
        if (lane->open.size == 0)
            continue;
        blob->digest = digest_of(lane->open.data, lane->open.size);
        blob->size = (uint32_t)lane->open.size;
        if (!(blob->held = arena_copy(&record->arena, lane->open.data, blob->size, err)))
            return -1;
        blob++;
    }
    return 0;
}

int cutter_describe(const struct cutter *cutter, struct file_record *record, struct error *err)
{
    struct file_span *runs = arena_alloc(&record->arena, cutter->run_count, sizeof *runs, err);
    uint64_t unstored = open_mark(cutter, LANE_DATA);
    bool complete = true;
    size_t count = 0;

    if (!runs || describe_blobs(cutter, record, err) < 0)
        return -1;
    for (size_t i = 0; i < cutter->run_count && complete; i++) {
        struct file_span run = cutter->runs[i];

        complete = lane_of(run.target) != LANE_DATA || run.target + run.size <= unstored;
        if (!complete)
            run.size = run.target < unstored ? unstored - run.target : 0;
        run.target = cutter_address(cutter, run.target);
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
