/* Finds each tensor of a ZeRO checkpoint in the pieces of its files, as zero_to_fp32.py does.
 *
 * Stages 1 and 2 lay a group's parameters end to end, and give each rank one part of the whole.
 * Stage 3 gives each rank an equal part of every parameter, and the rank lays those end to end. */
#ifndef CHECKPOINT_COMMIT_ZERO_TENSORS_H
#define CHECKPOINT_COMMIT_ZERO_TENSORS_H

#include "base/name_sample.h"
#include "checkpoint/model/description.h"
#include "checkpoint/store.h"
#include "checkpoint/survey/candidate.h"
#include "formats/pytorch/zero.h"

/* Everything is borrowed. */
struct zero_files {
    struct store *store;
    const struct candidate_file *files;
    /* For each rank, the places of its files among those. `models` needs only rank 0's, unless
     * stage 3 has frozen parameters. */
    const uint32_t *optimizers, *models;
};

/* Sets the description's tensors, which live in the arena and borrow from the state. `absent` gets
 * the parameters whose values no file holds. Files that do not fit the state are ERROR_BAD_FORMAT.
 */
int zero_tensors_describe(const struct zero_state *state, const struct zero_files *files,
                          struct arena *arena, struct description *out, struct name_sample *absent,
                          struct error *err);

#endif
