/* The rows that uploads write. Each index_* call is one transaction.
 *
 * Every request has a `files` row of its own, so ending an older request is changing its row's
 * state, whichever process serves it. */
#ifndef STORAGE_INDEX_UPLOADS_H
#define STORAGE_INDEX_UPLOADS_H

#include "storage/index/files.h"
#include "storage/index/versions.h"

struct upload_target {
    const char *run, *name;
    const char *attempt; /* Empty if none was given. */
    const char *owner;
    /* The rest is for a single file. */
    const char *path;
    int64_t bytes;  /* -1 if unknown. */
    uint64_t start; /* Above 0 to continue an earlier upload from there. */
    bool vouched;   /* The whole file's digest will be checked, so `start` needs no overlap. */
};

/* The rows of one request. A zeroed one names none. */
struct upload_rows {
    int64_t version; /* The one that the files are for. */
    int64_t file;    /* The arriving row that references the blobs. */
    int64_t staged;  /* The version of that row, if it is the request's own; else 0. */
    bool repeat;     /* The path is whole already, so the bytes can only be compared. */
};

/* A whole file. */
struct upload_entry {
    const char *path, *format;
    int64_t rank;
    uint64_t bytes;
    struct digest digest;
    struct bytes record;
    bool unverified; /* It is encrypted and came without its key, so it never replaces an equal
                        file. */
    /* For index_upload_add: the stored blobs that it uses, repeats allowed. */
    const struct digest *blobs;
    size_t blob_count;
};

/* Begins a file, opening its attempt if need be and ending older requests for the path.
 *
 * To continue an upload, *stored gets the number of its durable bytes, and `start_record` a record
 * of at least that many, whose blobs the new row references. If target->start lies too far, the
 * code is "cannot_resume". A length other than the whole file's contests the path. */
int index_upload_begin(struct index *index, const struct upload_target *target,
                       struct upload_rows *rows, struct buffer *start_record, uint64_t *stored,
                       struct error *err);
/* Durably notes the record of the file's first `received` bytes. */
int index_upload_save(struct index *index, const struct upload_rows *rows, uint64_t received,
                      struct bytes record, struct error *err);
/* Durably makes the file whole, or finds that it was. Other bytes are ERROR_CONFLICT, and contest
 * the path if the version is open. */
int index_upload_finish(struct index *index, const struct upload_rows *rows,
                        const struct upload_entry *entry, bool *created, struct error *err);

/* Makes a staged version, with one row to reference blobs until their own files have rows. */
int index_upload_stage(struct index *index, const struct upload_target *target,
                       struct upload_rows *rows, struct error *err);
/* Adds whole files to it, without waiting for the disk. The `last` call drops that one row. */
int index_upload_add(struct index *index, const struct upload_rows *rows,
                     const struct upload_entry *entries, size_t count, bool last,
                     struct error *err);

/* Gives up what is left of a request's rows. With `keep`, a file with a saved start becomes
 * interrupted. An attempt that never held anything else goes with it. */
int index_upload_abandon(struct index *index, const struct upload_rows *rows, bool keep,
                         struct error *err);

/* Drops the path's rows from an open attempt. With no `attempt` (NULL) that is the one with no
 * name, or else the only one. */
int index_upload_remove(struct index *index, const char *run, const char *name, const char *attempt,
                        const char *path, struct error *err);

#endif
