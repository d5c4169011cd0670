/* PyTorch distributed checkpoints saved as safetensors, whose files each say where their tensors
 * lie. The files of one save add up to a layout. */
#ifndef LAYOUTS_PYTORCH_DCP_H
#define LAYOUTS_PYTORCH_DCP_H

#include "layouts/changes.h"
#include "layouts/layout.h"

#define DCP_METADATA_KEY "DCP_SHARDING_INFO"

/* An empty layout. Add every file, then call layout_fit before any other use. */
int dcp_layout_new(struct layout **out, struct error *err);
/* `info` is the file's value under DCP_METADATA_KEY, and `tensors` are the file's own; nothing
 * stays borrowed. Bad metadata is ERROR_BAD_FORMAT, and the caller adds the file's name. */
int dcp_layout_add(struct layout *layout, uint32_t rank, struct bytes info,
                   const struct tensor *tensors, size_t count, struct error *err);

/* Appends a file's value under DCP_METADATA_KEY as it must read after the changes. */
int dcp_rewrite(struct bytes info, const struct tensor_changes *changes, struct buffer *out,
                struct error *err);

#endif
