/* The index and the blobs of one store, opened together. docs/storage.md gives the format.
 *
 * 1. Bytes are durable before the index names them, and the index forgets them before they go.
 * 2. A data folder serves one process at a time; its threads may share the handle.
 * 3. An index that is damaged, or missing from a store that had one, is never made afresh. */
#ifndef STORAGE_STORAGE_H
#define STORAGE_STORAGE_H

#include <stdbool.h>
#include <stdint.h>

#include "base/budget.h"
#include "base/error.h"

struct index;
struct storage;

struct storage_options {
    const char *data_dir;
    const char *blobs_url; /* NULL for the data folder. */
    const char *index_url; /* NULL for SQLite in the data folder. */
    uint64_t max_bytes;    /* A cap on the bytes of blobs; 0 for none. */
    uint64_t cache_bytes;  /* Local disk for remote blobs; 0 for the default. */
    struct budget *budget; /* Must outlive the storage. */
    bool read_only;        /* The store must exist, and every write is ERROR_FORBIDDEN. */
    bool repair; /* The store must exist, and takes the writes of a repair but no uploads. */
};

struct storage_space {
    uint64_t stored_bytes; /* Of all blobs, collected or not. */
    uint64_t saved_by_planes, saved_by_differences, saved_by_casts;
    uint64_t blob_count;
    uint64_t free_bytes; /* What uploads may still add; INT64_MAX if nothing bounds it. */
    uint64_t max_bytes;  /* 0 for no cap. */
};

/* Creates the store if there is none, and ends the uploads that a dead process left arriving.
 * The caller owns *out and ends it with storage_close, which accepts NULL, after every writer,
 * blob and lease. */
int storage_open(const struct storage_options *options, struct storage **out, struct error *err);
void storage_close(struct storage *storage);

struct index *storage_index(struct storage *storage);
/* Names this process in `files.owner`. It is new at each start. */
const char *storage_owner(const struct storage *storage);
/* Fails if the index or the blobs do not answer. A full disk is still ready. */
int storage_ready(struct storage *storage, struct error *err);
/* False while a shared index is read-only, away, or waiting for its standby. It does not wait. */
bool storage_takes_writes(const struct storage *storage);
/* A shared index may show a commit that its standby lacks. Call this before acknowledging what was
 * only read: on success, all that was visible before survives a failover. */
int storage_confirm(struct storage *storage, struct error *err);
/* Costs the same however large the store is. */
int storage_space(struct storage *storage, struct storage_space *out, struct error *err);

#endif
