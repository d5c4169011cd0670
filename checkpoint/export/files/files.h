/* The writers, each of which makes a new source of one file format. They retain what they need of
 * their arguments but for the inputs, and the caller ends *out with byte_source_close. */
#ifndef CHECKPOINT_EXPORT_FILES_FILES_H
#define CHECKPOINT_EXPORT_FILES_FILES_H

#include "checkpoint/export/file_set.h"

/* A set as one .ckpt or safetensors file, under the request's crc= and output key. A checksum is
 * computed by the first read that needs it, so HEAD stays cheap. */
int weights_file_new(const struct view_inputs *inputs, const struct tensor_set *set,
                     enum view_format format, const struct byte_source **out, struct error *err);
/* "safetensors" or "ckpt". */
const char *weights_file_extension(enum view_format format);

/* The tensor that the request names, or a slice of it, as raw bytes or as an .npy file. The inputs
 * have chosen tensors. *tensor describes what is delivered and lasts as long as the source. */
int tensor_file_new(const struct view_inputs *inputs, const struct byte_source **out,
                    struct tensor *tensor, struct error *err);

/* Refuses a tensor that cannot be sent as raw bytes. `found` is NULL if the view lacks `name`. */
int tensor_file_check(const struct view_inputs *inputs, const char *name,
                      const struct named_expr *found, struct error *err);

/* A folder as a tar archive, with every member dated by the version's commit. */
int tar_file_new(const struct view_inputs *inputs, const struct file_set *folder,
                 const struct byte_source **out, struct error *err);

/* The rest serve weights_file_new. */

int safetensors_file_new(const struct view_inputs *inputs, const struct tensor_set *set,
                         const struct byte_source **out, struct error *err);
int ckpt_file_new(const struct tensor_set *set, bool crc, const struct byte_source **out,
                  struct error *err);
/* A .ckpt file encrypted as MindSpore does it, frame by frame, with each reader's output key.
 * Every frame gets a fresh IV, so the bytes must be read once, in order, and have no identity. */
int encrypted_file_new(const struct byte_source *plain, const char *cipher,
                       const struct byte_source **out, struct error *err);

#endif
