/* The byte plan of a share as a safetensors file. Call it through weights_file_open. */
#ifndef CHECKPOINT_EXPORT_FILES_SAFETENSORS_H
#define CHECKPOINT_EXPORT_FILES_SAFETENSORS_H

#include "checkpoint/export/byte_source.h"
#include "checkpoint/plan/tensor_set.h"

int safetensors_file_open(const struct recipe *recipe, struct share *share, struct content **out,
                          struct error *err);

#endif
