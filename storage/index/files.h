/* Reading rows of `files`. Each index_* call is one transaction. */
#ifndef STORAGE_INDEX_FILES_H
#define STORAGE_INDEX_FILES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/digest.h"
#include "storage/index/states.h"

struct index;

enum { RANK_NONE = -1 };

struct file_row {
    int64_t seq;
    const char *path;   /* In the caller's arena, as are `format` and `owner`. */
    const char *format; /* As the manifest shows it. */
    const char *owner;
    enum file_state state;
    int64_t bytes;        /* -1 while unknown. */
    uint64_t received;    /* Durable bytes. */
    int64_t rank;         /* RANK_NONE if it has none. */
    struct digest digest; /* Zero until the file is whole. */
    bool contested;
    int64_t updated_at;
};

/* The version's files in every state but dropped, ordered by path. */
int index_files_list(struct index *index, int64_t version, struct arena *arena,
                     struct file_row **rows, size_t *count, struct error *err);
/* The whole file at that path; ERROR_NOT_FOUND if there is none. */
int index_file_find(struct index *index, int64_t version, const char *path, struct arena *arena,
                    struct file_row *out, struct error *err);
/* The row of that path among rows that are ordered by distinct paths, or NULL. */
const struct file_row *file_rows_find(const struct file_row *rows, size_t count, const char *path);

/* Where an upload with `stored` durable bytes goes on if nothing vouches for the whole file. It is
 * short of them, so that the bytes which come twice can show whether it is still the same file. */
uint64_t file_resume_point(uint64_t stored);

/* Appends the file's FileRecord; ERROR_NOT_FOUND if it has none. */
int index_file_record(struct index *index, int64_t file, struct buffer *out, struct error *err);

#endif
