/* What scrub, fsck and the status page ask of the index. Each call is one read transaction, and
 * lists are made in the caller's arena. A version is live if it is open or committed. */
#ifndef STORAGE_INDEX_AUDIT_H
#define STORAGE_INDEX_AUDIT_H

#include "base/digest.h"
#include "storage/index/versions.h"

struct audit_blob {
    int64_t seq;
    struct digest digest;
    uint64_t size;
};

struct audit_blobs {
    struct audit_blob *items;
    size_t count;
};

/* Up to `limit` blobs that come after that `seq`. */
int index_blobs_page(struct index *index, int64_t after, size_t limit, struct arena *arena,
                     struct audit_blobs *out, struct error *err);
/* Those of the run's live versions, or of just one if `version` is not 0. */
int index_blobs_of_run(struct index *index, const char *run, int64_t version, struct arena *arena,
                       struct audit_blobs *out, struct error *err);
int index_blobs_of_file(struct index *index, int64_t file, struct arena *arena,
                        struct audit_blobs *out, struct error *err);
/* Those that are marked as damaged, and those that need one of them as a base. */
int index_blobs_damaged(struct index *index, struct arena *arena, struct audit_blobs *out,
                        struct error *err);

struct blob_user {
    int64_t version, file;
    const char *path;
};

/* The files of live versions that refer to the blob. */
int index_blob_users(struct index *index, int64_t blob, struct arena *arena,
                     struct blob_user **users, size_t *count, struct error *err);
/* Up to `limit` live versions that come after that `seq`. */
int index_versions_page(struct index *index, int64_t after, size_t limit, struct arena *arena,
                        struct version_row **rows, size_t *count, struct error *err);

struct census {
    uint64_t logical_bytes; /* Of the files of live versions. */
    uint64_t versions, open_versions, damaged_blobs;
};

int index_census(struct index *index, struct census *out, struct error *err);

/* A sentence for each fault in the database's structure, and for each rule that rows break. */
int index_find_faults(struct index *index, struct arena *arena, const char ***faults, size_t *count,
                      struct error *err);

/* Whether this process has met damage in the database's pages or structure. It reads nothing. */
bool index_is_damaged(struct index *index);
/* Reads the database's whole structure, so that index_is_damaged knows of any damage. */
int index_inspect(struct index *index, struct error *err);

/* These two write, and are for a repair. */

/* Makes the look-up trees, the totals and the doomed keys agree with the rows. */
int index_rebuild(struct index *index, struct error *err);
/* As page_sums_rewrite, where the database has such pages. */
int index_rewrite_pages(struct index *index, bool accept, uint64_t *corrected,
                        uint64_t *uncorrectable, struct error *err);

#endif
