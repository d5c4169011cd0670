/* A model of what a power cut leaves of a folder. Linking this replaces fsync and fdatasync.
 *
 * A file keeps the bytes that it had at its last sync, and a folder the names that it had at its
 * last sync. That is all that POSIX promises. A disk may also happen to have written more, so each
 * cut is taken in three ways. */
#ifndef TESTS_FAULTS_PLATTER_H
#define TESTS_FAULTS_PLATTER_H

#include <stddef.h>

enum outage {
    OUTAGE_SYNCED_ONLY,
    OUTAGE_INDEX_AHEAD, /* Every write to the index arrived: it may name only durable bytes. */
    OUTAGE_NAMES_AHEAD, /* Every removal arrived: a durable index must not name what is gone. */
    OUTAGE_COUNT,
};

/* `before_sync` runs before each sync below `root` takes effect, with other syncs held back.
 * A sync of a path that matches the glob `ignored`, counted from `root`, has no effect, as if it
 * had been taken out of the code; `ignored` may be NULL. */
void platter_begin(const char *root, const char *ignored, void (*before_sync)(void));
/* Makes the new folder `image` what a cut would now leave. For use in `before_sync`, or while no
 * other thread writes. */
void platter_image(enum outage outage, const char *image);
/* Returns how many syncs were ignored. */
size_t platter_end(void);

#endif
