/* A .ckpt file encrypted as MindSpore does it, frame by frame while it is read.
 * Every frame gets a fresh IV, so the bytes must be read once, in order, and have no identity. */
#ifndef CHECKPOINT_EXPORT_FILES_ENCRYPTED_H
#define CHECKPOINT_EXPORT_FILES_ENCRYPTED_H

#include "checkpoint/export/byte_source.h"
#include "checkpoint/plan/inputs.h"

/* Takes over `plain`, even on failure. The recipe gives the cipher and the output key. */
int encrypted_file_open(const struct view_inputs *inputs, struct byte_source *plain,
                        struct byte_source **out, struct error *err);

#endif
