/* Reads outputs, gathering straight from mapped blobs into the caller's memory.
 * It compiles the output in hand only, so its size does not follow the model's. */
#ifndef CHECKPOINT_PLAN_OUTPUT_READER_H
#define CHECKPOINT_PLAN_OUTPUT_READER_H

#include "checkpoint/plan/output.h"
#include "checkpoint/record/file_reader.h"

/* Where outputs come from. It is all borrowed. */
struct output_origin {
    struct store *store;
    const struct model *model; /* NULL if every part is a piece. */
    struct bytes key;
    int64_t rank; /* Whose copies are preferred among equal ones; may be RANK_NONE. */
};

enum { OUTPUT_READER_SLOTS = 16 };

/* The fields are the module's own. */
struct output_reader {
    struct output_origin origin;
    const struct output *output;
    struct compiled_part *parts;
    struct arena arena;
    /* Joining columns goes round several slices for each block, and each keeps its blob open. */
    struct file_reader slots[OUTPUT_READER_SLOTS];
    size_t slot_sources[OUTPUT_READER_SLOTS];
    size_t slots_taken;
};

void output_reader_init(struct output_reader *reader, struct output_origin origin);
/* Accepts a zeroed reader. */
void output_reader_release(struct output_reader *reader);

/* Refuses, by name and without reading, what output_reader_read could not deliver: copies that
 * differ, and a cut inside a byte. */
int output_reader_check(struct output_reader *reader, const struct output *output,
                        struct error *err);

/* An output must stay in place while the reader lives. The range lies inside it. */
int output_reader_read(struct output_reader *reader, const struct output *output, uint64_t offset,
                       void *out, size_t size, struct error *err);

/* Has the blobs behind a range loaded in the background, and returns how many stored bytes they
 * span. It cannot fail; the read will. */
uint64_t output_reader_hint(struct output_reader *reader, const struct output *output,
                            uint64_t offset, uint64_t size);

#endif
