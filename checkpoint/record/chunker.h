/* Cuts a file into blobs while it arrives, and remembers how they make the file again.
 *
 * Bytes go to one of three lanes: a large piece fills blobs of its own, small pieces lie together
 * in others, and the skeleton has blobs apart from both. The blobs depend only on the bytes and on
 * where the pieces lie, never on how the calls were cut. */
#ifndef CHECKPOINT_RECORD_CHUNKER_H
#define CHECKPOINT_RECORD_CHUNKER_H

#include "checkpoint/record/file_record.h"
#include "storage/blobs/writer.h"

enum lane_kind { LANE_DATA, LANE_SMALL, LANE_SKELETON, LANE_COUNT };

struct lane {
    struct lane_blob *blobs; /* Those that were submitted. */
    size_t count, capacity;
    struct buffer open; /* The one being filled; the data lane has a buffer instead. */
};

/* A zeroed chunker with a writer is ready. The other fields are the module's own. */
struct chunker {
    struct blob_writer *writer; /* Borrowed. */
    struct lane lanes[LANE_COUNT];
    struct blob_buffer *buffer;
    uint32_t head_crc;       /* Of the buffer so far. */
    struct file_span *spans; /* Their targets are marks. */
    size_t span_count, span_capacity;
    uint64_t size; /* Of all bytes so far. */
    /* The piece in progress. */
    enum lane_kind piece_lane;
    uint64_t piece_mark;
    size_t piece_first_span, piece_size;
};

void chunker_release(struct chunker *chunker);

int chunker_add_skeleton(struct chunker *chunker, struct bytes bytes, struct error *err);
/* A piece that is not known to be `large` counts as small until it reaches FILE_SMALL_BELOW. */
int chunker_begin_piece(struct chunker *chunker, bool large, struct error *err);
int chunker_add_piece(struct chunker *chunker, struct bytes bytes, struct error *err);
/* *mark stands for the piece's address until the number of blobs is known. `small` gets the bytes
 * of a small piece, until the next call. */
int chunker_end_piece(struct chunker *chunker, uint64_t *mark, struct bytes *small,
                      struct error *err);

/* Submits the large piece's unfinished blob. No more bytes may follow. */
int chunker_break_off(struct chunker *chunker, struct error *err);
/* The file ends here: submits every unfinished blob. */
int chunker_end(struct chunker *chunker, struct error *err);

/* Fills in the record's size, blobs and spans, once the writer was flushed. Before the end, they
 * describe the file up to the first byte of the unfinished data blob, and the unfinished blobs of
 * the other lanes are held in the record. */
int chunker_describe(const struct chunker *chunker, struct file_record *record, struct error *err);
/* The address that a mark has in that description. */
uint64_t chunker_address(const struct chunker *chunker, uint64_t mark);

#endif
