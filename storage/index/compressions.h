/* What compression has yet to do. Each index_* call is one transaction.
 *
 * A version *stays raw* if it is not committed, is tagged, has no later commit with weights in its
 * run, or was committed after `settled_at`. So does every blob that such a version has.
 *
 * A version is due when it was last left in another state than it should now be in. It is also
 * due once a day, since a blob that it shares may no longer have to stay raw. */
#ifndef STORAGE_INDEX_COMPRESSIONS_H
#define STORAGE_INDEX_COMPRESSIONS_H

#include "storage/index/bases.h"
#include "storage/index/versions.h"

struct due_version {
    int64_t seq;
    bool stays_raw;
};

/* The versions that are due, or with `all` every committed one, each run's oldest first. */
int index_compressions_due(struct index *index, int64_t settled_at, bool all, struct arena *arena,
                           struct due_version **rows, size_t *count, struct error *err);
/* Notes that `owner` is at work on the version. With `yield`, *begun is false and nothing changes
 * if another live process is at work on the run: the two would choose their bases badly. */
int index_compression_begin(struct index *index, int64_t version, const char *owner, bool yield,
                            bool *begun, struct error *err);
/* A version that is not `finished` is due again after a pause. */
int index_compression_end(struct index *index, struct due_version version, bool finished,
                          struct error *err);

/* The file's raw objects that may be compressed and have not been tried. A blob that many
 * files have is listed only for the first and the last of them. */
int index_blobs_to_compress(struct index *index, int64_t file, int64_t settled_at,
                            struct arena *arena, struct digest_list *out, struct error *err);
int index_blobs_compressed(struct index *index, int64_t version, struct arena *arena,
                           struct digest_list *out, struct error *err);
/* Up to `limit` commits with weights that came before the version in its run, the nearest first. */
int index_versions_before(struct index *index, const struct version_row *version, size_t limit,
                          struct arena *arena, struct version_row **rows, size_t *count,
                          struct error *err);

/* For the index's other modules, inside a transaction. */
int compressions_stays_raw(struct db *db, int64_t blob, int64_t settled_at, bool *out,
                           struct error *err);

#endif
