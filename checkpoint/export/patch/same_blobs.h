/* Tells, without reading, that a range of two tensors is gathered alike from the same blobs. */
#ifndef CHECKPOINT_EXPORT_PATCH_SAME_BLOBS_H
#define CHECKPOINT_EXPORT_PATCH_SAME_BLOBS_H

#include "reshard/program.h"

struct same_blobs {
    int64_t rank;
    const struct program *programs[2]; /* NULL if the two are not gathered alike. */
};

/* The tensors have one shape, and are read as `rank`. *out borrows them and the arena. */
int same_blobs_init(const struct expr *a, const struct expr *b, int64_t rank, struct arena *arena,
                    struct same_blobs *out, struct error *err);
/* If this is true, the range has equal bytes in both. If not, it may still have. */
bool same_blobs_hold(const struct same_blobs *pair, uint64_t offset, uint64_t size);

#endif
