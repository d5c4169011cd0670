/* Publishing an attempt. Each call is one transaction. */
#ifndef STORAGE_INDEX_COMMITS_H
#define STORAGE_INDEX_COMMITS_H

#include "storage/index/files.h"
#include "storage/index/versions.h"

/* What a run holds under one name, at one moment. A row that does not exist has seq 0. */
struct name_status {
    struct version_row committed;
    char tag[NAME_SIZE];      /* One of the committed version's tags; empty if it has none. */
    struct version_row open;  /* The attempt that was asked for. */
    struct version_row other; /* Some other open attempt. */
    char latest_id[VERSION_ID_SIZE]; /* Of the run's latest commit; empty if it has none. */
    char newest_id[VERSION_ID_SIZE]; /* Of its very last commit, with weights or not. */
    bool is_tag;                     /* The name is a tag's. */
    /* The open attempt's files in every state but dropped, by path. */
    struct file_row *files;
    size_t file_count;
};

/* `attempt` is "" for the one with no name. With no arena, the files are not listed. */
int index_commit_status(struct index *index, const char *run, const char *name, const char *attempt,
                        struct arena *arena, struct name_status *out, struct error *err);

struct publication {
    const struct version_row *row; /* Open or staged, as it was when its files were proven. */
    int64_t replaces;              /* The committed version of that name, or 0. */
    const char *latest_id;         /* What `latest` must still be; NULL for anything. */
    const char *id;
    struct bytes record;
    uint64_t tensor_count;
    bool incremental;
    bool weightless;
};

/* Makes the row the committed version of its name, durably, and drops the version that it replaces,
 * the other open attempts and its own interrupted uploads. If the row or the name has changed since
 * index_commit_status, or a file has begun to arrive, nothing changes and out->seq is 0. */
int index_commit_publish(struct index *index, const struct publication *publication,
                         struct version_row *out, struct error *err);

enum reopening {
    REOPENED_ALONE,  /* The row is now the open attempt. */
    REOPENED_JOINED, /* The open attempt took the files that it lacked. */
    REFUSED_CLASH,   /* The open attempt has other bytes at `path`, which is now contested. */
    REFUSED_APART,   /* It has weights at `path` that may be another save's. */
};

struct reopen_result {
    enum reopening outcome;
    bool gained; /* The open attempt has files that the staged row did not bring. */
    char path[LIMIT_PATH + 1];
};

/* Keeps the files of a staged row whose commit failed. With `supersede`, an open attempt that they
 * cannot join is deleted for them. Without it, the call fails if joining would make a path both a
 * file and a folder, or pass LIMIT_FILES. */
int index_commit_reopen(struct index *index, const struct version_row *staged, bool supersede,
                        struct reopen_result *out, struct error *err);

#endif
