/* Mapping the file that holds an object, and noticing later that it changed. */
#ifndef STORAGE_BLOBS_MAPPED_FILE_H
#define STORAGE_BLOBS_MAPPED_FILE_H

#include "storage/blobs/objects.h"

/* Another size is ERROR_DAMAGED, whose message calls the file `noun`. Ended with munmap. */
int mapped_file_open(int fd, size_t size, const char *noun, struct object_map *out,
                     struct error *err);
/* False once the file at that path was written, truncated, replaced or removed. */
bool mapped_file_unchanged(int dir, const char *path, const struct object_map *map);

#endif
