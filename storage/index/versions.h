/* Reading and deleting rows of `versions`. Each index_* call is one transaction. */
#ifndef STORAGE_INDEX_VERSIONS_H
#define STORAGE_INDEX_VERSIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/limits.h"
#include "base/precondition.h"
#include "storage/index/states.h"

struct db;
struct index;

enum { NAME_SIZE = LIMIT_NAME + 1, VERSION_ID_DIGITS = 40, VERSION_ID_SIZE = 41 };

/* One attempt at a version. It owns no memory. */
struct version_row {
    int64_t seq;
    char run[NAME_SIZE];
    char name[NAME_SIZE];
    char attempt[NAME_SIZE];
    char id[VERSION_ID_SIZE]; /* Empty until committed. */
    enum version_state state;
    int64_t revision;
    uint64_t bytes;
    uint64_t tensor_count;
    int64_t commit_order;
    int64_t created_at, updated_at, committed_at, untagged_at; /* 0 if it never happened. */
    bool incremental;
};

/* How a reference named its version. */
enum version_via { VIA_NAME, VIA_ID, VIA_TAG, VIA_LATEST };

/* Finds a version by name, id, tag or "latest"; ERROR_NOT_FOUND if there is none.
 * A name with no `attempt` (NULL) means the committed version, else the open attempt that was
 * written last. With one, it means that attempt, an open one before a committed one. */
int index_version_find(struct index *index, const char *run, const char *reference,
                       const char *attempt, struct version_row *out, enum version_via *via,
                       struct error *err);
/* The row in whatever state; ERROR_NOT_FOUND once it was collected. */
int index_version_get(struct index *index, int64_t seq, struct version_row *out, struct error *err);
/* Appends the VersionRecord of a committed version. */
int index_version_record(struct index *index, int64_t seq, struct buffer *out, struct error *err);
/* Every open attempt of every run, the longest idle first. */
int index_versions_open(struct index *index, struct arena *arena, struct version_row **rows,
                        size_t *count, struct error *err);

/* What a deletion is aimed at. */
struct version_target {
    const char *run;
    const char *name;    /* A name or an id; NULL for the whole run with its retention. */
    const char *attempt; /* NULL for every attempt of that name. */
    bool open_only;      /* A committed version among the targets is ERROR_FORBIDDEN. */
    struct precondition precondition; /* For a name: judged by the id of that committed version. */
};

/* Marks the targets deleted; one that is tagged, or is the base of an incremental save that stays,
 * is ERROR_CONFLICT and nothing changes. If `freed_bytes` is given, nothing changes either and it
 * gets the size of the blobs that only they use. */
int index_versions_delete(struct index *index, const struct version_target *target,
                          uint64_t *freed_bytes, struct error *err);

/* Inside a transaction: refuses, as "incremental_base", a commit that incremental saves build on,
 * and names them. */
int versions_check_not_base(struct db *db, const struct version_row *row, struct error *err);

#endif
