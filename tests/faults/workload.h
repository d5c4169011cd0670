/* The life of a small store, step by step, with a record of what its client was promised. */
#ifndef TESTS_FAULTS_WORKLOAD_H
#define TESTS_FAULTS_WORKLOAD_H

#include "checkpoint/store_open.h"

enum step {
    STEP_UPLOAD_OLD,  /* A whole version. */
    STEP_UPLOAD_FILE, /* A file of the version "new", which shares a blob with "old". */
    STEP_COMMIT_NEW,
    STEP_UPLOAD_TOP, /* The newest, so that the other two need not stay raw. */
    STEP_COMPRESS,   /* "old" becomes the base of "new". */
    STEP_DELETE_OLD,
    STEP_COLLECT,
    STEP_DROP_BASE, /* Compressing again, which stores "new" without its base. */
    STEP_COUNT,
};

/* Steps before `done` were acknowledged. The next one may or may not have taken effect. */
struct progress {
    enum step done;
};

int workload_open(const char *folder, bool read_only, struct store **out, struct error *err);
/* Runs steps until `end` or a failure. A step may be tried again. */
int workload_run(struct store *store, struct progress *progress, enum step end, struct error *err);
/* Fails unless every promise holds, every file that is visible has its right bytes, and fsck finds
 * nothing. */
int workload_verify(struct store *store, struct progress progress, struct error *err);
/* Deletes and collects everything, and fails if any blob or object remains. */
int workload_empty(struct store *store, const char *folder, struct error *err);

#endif
