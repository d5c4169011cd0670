/* A nameless file in the data folder, for results that are too large for memory.
 *
 * It is encrypted with a random key that only this handle knows, so no value of an encrypted
 * version reaches the disk. One thread appends; after that, threads may read it at once. */
#ifndef STORAGE_SCRATCH_FILE_H
#define STORAGE_SCRATCH_FILE_H

#include <stddef.h>
#include <stdint.h>

#include "storage/storage.h"

struct scratch_file;

/* The caller ends *out with scratch_file_close, which accepts NULL. */
int scratch_file_open(struct storage *storage, struct scratch_file **out, struct error *err);
void scratch_file_close(struct scratch_file *file);

uint64_t scratch_file_size(const struct scratch_file *file);
/* Overwrites `data` with its ciphertext. It leaves the index its room on the disk, and else fails
 * with ERROR_NO_SPACE. After a failure the file can only be closed. */
int scratch_file_append(struct scratch_file *file, void *data, size_t size, struct error *err);
/* The range lies inside the file. */
int scratch_file_read(const struct scratch_file *file, uint64_t offset, void *out, size_t size,
                      struct error *err);

#endif
