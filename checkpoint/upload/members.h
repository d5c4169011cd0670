/* The paths of a folder that is being staged. A zeroed set is ready. */
#ifndef CHECKPOINT_UPLOAD_MEMBERS_H
#define CHECKPOINT_UPLOAD_MEMBERS_H

#include "base/arena.h"
#include "base/digest.h"
#include "base/table.h"

struct upload_member {
    const char *path;
    bool stored;          /* Whether its blobs are, and were not merely hashed. */
    bool has_row;         /* Whether it is in the index yet. */
    struct digest digest; /* Once it is. */
    /* For a file that is merely kept: one with its bytes that was read as weights, or NULL. */
    struct upload_member *as_weights;
};

struct members {
    struct arena arena;
    struct table paths; /* Of files and of their folders. */
    struct upload_member **items;
    size_t count, capacity;
    size_t arrivals;
};

/* Gives the member at a path from an archive, adding it if it is new. It stays in place until the
 * release. A bad path, or one that is both a file and a folder, is ERROR_BAD_FORMAT; more than
 * LIMIT_FILES calls are ERROR_TOO_LARGE. */
int members_add(struct members *members, const char *path, struct upload_member **out,
                struct error *err);
/* NULL if there is no such file. */
struct upload_member *members_find(const struct members *members, const char *path);
void members_release(struct members *members);

#endif
