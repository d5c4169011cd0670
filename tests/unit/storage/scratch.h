/* Temporary folders, and bytes that a seed stands for. Any failure fails the test. */
#ifndef TESTS_UNIT_STORAGE_SCRATCH_H
#define TESTS_UNIT_STORAGE_SCRATCH_H

#include <stddef.h>
#include <stdint.h>

struct path {
    char text[512];
};

struct path scratch_new(void);
void scratch_remove(const char *folder);
struct path path_join(const char *folder, const char *name);

/* The regular files below the folder, which need not exist. `last`, if given, gets one of them. */
size_t scratch_count_files(const char *folder, struct path *last);

/* The caller frees the result. */
uint8_t *seeded_bytes(uint64_t seed, size_t size);

#endif
