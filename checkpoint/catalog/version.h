/* Finding a version and holding it for reading. */
#ifndef CHECKPOINT_CATALOG_VERSION_H
#define CHECKPOINT_CATALOG_VERSION_H

#include <stdatomic.h>
#include <stdbool.h>

#include "checkpoint/store.h"
#include "storage/index/files.h"
#include "storage/index/versions.h"

/* A version under a lease: its blobs stay readable until the last reference is closed, even if
 * it is deleted meanwhile. The fields never change. */
struct version {
    struct store *store;
    struct version_row row;
    bool moving; /* It was found through "latest" or a tag. */
    /* The rest is this module's own. */
    struct lease *lease;
    atomic_uint references;
};

/* `reference` is a name, an id, a tag or "latest"; `attempt` may be NULL. The version may be open.
 * The caller ends *out with version_close, which accepts NULL. */
int version_open(struct store *store, const char *run, const char *reference, const char *attempt,
                 struct version **out, struct error *err);
/* The same for a client's request. One who reads by id will be back for more, so retention then
 * spares the version for ten minutes. */
int version_open_for_reader(struct store *store, const char *run, const char *reference,
                            const char *attempt, struct version **out, struct error *err);
/* For background work: reading fails, harmlessly, once the version has been collected. */
int version_open_unleased(struct store *store, const struct version_row *row, struct version **out,
                          struct error *err);
/* Adds a reference and returns `version`. */
struct version *version_retain(struct version *version);
void version_close(struct version *version);

/* ERROR_CONFLICT, "not_committed", if the version is open. */
int version_require_committed(const struct version *version, struct error *err);

/* The file at a clean path, for a client that reads or copies from it. One in a .git folder, which
 * only format 1 stored, is ERROR_NOT_FOUND. *out lives in the arena. */
int version_find_file(const struct version *version, const char *path, struct arena *arena,
                      struct file_row *out, struct error *err);

/* The whole files, by path, in the arena. */
int version_list_files(const struct version *version, struct arena *arena,
                       const struct file_row **out, size_t *count, struct error *err);

#endif
