/* The byte plan of a share as a .ckpt file. Call it through weights_file_open. */
#ifndef CHECKPOINT_EXPORT_FILES_CKPT_H
#define CHECKPOINT_EXPORT_FILES_CKPT_H

#include "checkpoint/export/byte_source.h"
#include "checkpoint/plan/tensor_set.h"

int ckpt_file_open(const struct view_inputs *inputs, struct tensor_set *set,
                   struct byte_source **out, struct error *err);

#endif
