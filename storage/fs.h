/* File system calls that report through `struct error` and pass a fault point.
 * `dir` is an open folder or AT_FDCWD. Only storage/ includes this. */
#ifndef STORAGE_FS_H
#define STORAGE_FS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/error.h"

struct fs_space {
    uint64_t total, available;
};

/* A path that does not exist is ERROR_NOT_FOUND, here and in fs_stat. */
int fs_open(int dir, const char *path, int flags, int *out, struct error *err);
/* Closes *fd unless it is -1, and sets it to -1. */
void fs_close(int *fd);
/* An empty path means `dir` itself, which may then be any file. */
int fs_stat(int dir, const char *path, struct stat *out, struct error *err);
int fs_write(int fd, const void *data, size_t size, uint64_t offset, struct error *err);
/* Fills an empty file, past the page cache as far as the file system and the alignment of `data`
 * allow. It still needs fs_sync. */
int fs_write_direct(int fd, const void *data, size_t size, struct error *err);
/* Reads `size` bytes, or fewer at the end of the file. */
int fs_read(int fd, void *data, size_t size, uint64_t offset, size_t *got, struct error *err);
/* Maps the file's first `size` bytes, at least one, for reading. Ended with munmap. */
int fs_map(int fd, size_t size, const uint8_t **out, struct error *err);
int fs_sync(int fd, struct error *err);
int fs_sync_folder(int dir, const char *path, struct error *err);
/* A folder that exists already, and a file that is gone already, are no errors. */
int fs_make_folder(int dir, const char *path, struct error *err);
int fs_remove(int dir, const char *path, struct error *err);
/* Makes the folder and those above it, durably. */
int fs_make_path(int dir, const char *path, struct error *err);
int fs_rename(int dir, const char *from, const char *to, struct error *err);
int fs_space(int fd, struct fs_space *out, struct error *err);

/* Calls `each` for every name in the folder but "." and "..". `dir` is then that folder. */
typedef int fs_entry_fn(int dir, const char *name, void *context, struct error *err);
int fs_list(int dir, const char *path, fs_entry_fn *each, void *context, struct error *err);

#endif
