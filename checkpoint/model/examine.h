/* Compares a tensor's pieces with each other: by their digests where those can tell, and otherwise
 * by reading them, if the options allow it. */
#ifndef CHECKPOINT_MODEL_EXAMINE_H
#define CHECKPOINT_MODEL_EXAMINE_H

#include "checkpoint/model/place.h"
#include "layouts/source.h"

/* Sets the tensor's `content`, and notes the slices whose other copies differ from their first. */
int examine_copies(struct placer *placer, const struct piece_group *group, struct model_tensor *out,
                   struct error *err);
/* Notes a tensor whose slices look like copies of the whole. */
int examine_slices(struct placer *placer, const struct builder_tensor *from,
                   const struct layout_placement *placement, const struct model_tensor *tensor,
                   struct error *err);
/* Sets `differs` if slices that share some of their elements disagree on them. */
int examine_overlaps(struct placer *placer, struct model_tensor *tensor, struct error *err);

#endif
