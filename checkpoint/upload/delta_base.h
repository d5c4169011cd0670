/* The version that a delta takes bytes from, under a lease while it is open.
 *
 * 1. It hands out no more bytes in all than the version has, so a small delta asks for no more work
 *    than one upload of that version.
 * 2. Whatever sending the whole file would mend is CODE_BAD_BASE: a version or a file that is not
 *    there, is open, encrypted or damaged, and bytes outside a file or past that allowance. */
#ifndef CHECKPOINT_UPLOAD_DELTA_BASE_H
#define CHECKPOINT_UPLOAD_DELTA_BASE_H

#include <stdint.h>

#include "checkpoint/store.h"

struct delta_base;

/* The caller has checked the right to read the run, and ends *out with delta_base_close, which
 * accepts NULL. The records of the chosen files are charged to the budget until then. */
int delta_base_open(struct store *store, const char *run, const char *reference,
                    struct delta_base **out, struct error *err);
void delta_base_close(struct delta_base *base);

/* Chooses the file that the next calls mean. */
int delta_base_choose(struct delta_base *base, const char *path, struct error *err);
/* Checks that the file has these bytes, and counts them against the allowance. */
int delta_base_claim(struct delta_base *base, uint64_t offset, uint64_t size, struct error *err);
/* Copies bytes that were claimed. */
int delta_base_read(struct delta_base *base, uint64_t offset, void *out, size_t size,
                    struct error *err);

#endif
