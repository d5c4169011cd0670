/* The data folder: its lock, its format version, its scratch files and its reserve.
 *
 * The reserve is a file that holds disk space for deleting and collecting, which need some before
 * they give any back. Threads may share an open folder. */
#ifndef STORAGE_DATA_DIR_H
#define STORAGE_DATA_DIR_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum { STORAGE_FORMAT = 2, DATA_DIR_STAMP_SIZE = 64 };

#define DATA_DIR_STAMP_FILE "FORMAT"
#define DATA_DIR_INDEX_FILE "index.db"
#define DATA_DIR_BLOBS "blobs"
#define DATA_DIR_CACHE "cache"

struct data_dir {
    char *path; /* Absolute. */
    int fd;
    bool read_only;
    int format; /* What its stamp says; 0 if it has none, and so has never held an index. */
    /* The rest is this module's own. */
    int lock_fd;
    atomic_ulong scratch_count;
    pthread_mutex_t reserve_lock;
    int reserve_fd;
    uint64_t reserve_size, reserve_target;
};

/* Makes the folder unless `read_only`, locks it, and refuses a newer format.
 * The caller ends *out with data_dir_close, which accepts NULL. */
int data_dir_open(const char *path, bool read_only, struct data_dir **out, struct error *err);
void data_dir_close(struct data_dir *folder);

/* Records that the folder holds an index of this build's format. */
int data_dir_stamp(struct data_dir *folder, struct error *err);
/* The stamp's text, and its length. */
size_t data_dir_stamp_text(char text[DATA_DIR_STAMP_SIZE]);

/* An unused absolute path, which the caller frees. A file left there goes at the next start. */
char *data_dir_scratch_path(struct data_dir *folder, struct error *err);
/* A new file with no name. */
int data_dir_scratch_file(struct data_dir *folder, int *fd, struct error *err);

/* What blobs may still take of the disk, leaving the index room to work. */
int data_dir_free_bytes(struct data_dir *folder, uint64_t *out, struct error *err);
/* ERROR_NO_SPACE unless `size` more bytes fit in that. */
int data_dir_require_room(struct data_dir *folder, uint64_t size, struct error *err);
/* Gives part of the reserve to the file system; false if none is left. The part doubles with each
 * `attempt`, from 1, since what the caller does not need may go to another program. */
bool data_dir_spend_reserve(struct data_dir *folder, unsigned attempt);
/* Makes the reserve whole again, or fails with ERROR_NO_SPACE. Cheap if it is whole. */
int data_dir_refill_reserve(struct data_dir *folder, struct error *err);

#endif
