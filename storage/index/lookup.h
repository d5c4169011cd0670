/* Finding one version or file inside a transaction. Unless a comment says otherwise, out->seq is 0
 * if there is no such row. */
#ifndef STORAGE_INDEX_LOOKUP_H
#define STORAGE_INDEX_LOOKUP_H

#include "storage/index/rows.h"

/* In whatever state. */
int lookup_version(struct db *db, int64_t seq, struct version_row *out, struct error *err);
/* `attempt` is "" for the one with no name. */
int lookup_open(struct db *db, const char *run, const char *name, const char *attempt,
                struct version_row *out, struct error *err);
int lookup_committed(struct db *db, const char *run, const char *name, struct version_row *out,
                     struct error *err);
/* What "latest" means: the last commit with weights or, if none has any, the last commit. */
int lookup_latest(struct db *db, const char *run, struct version_row *out, struct error *err);
/* As index_version_find, so it fails if there is none. */
int lookup_reference(struct db *db, const char *run, const char *reference, const char *attempt,
                     struct version_row *out, enum version_via *via, struct error *err);

int lookup_whole_file(struct db *db, int64_t version, const char *path, struct arena *arena,
                      struct file_row *out, struct error *err);

#endif
