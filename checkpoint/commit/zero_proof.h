/* The proof of a DeepSpeed ZeRO folder. */
#ifndef CHECKPOINT_COMMIT_ZERO_PROOF_H
#define CHECKPOINT_COMMIT_ZERO_PROOF_H

#include "checkpoint/commit/model_proof.h"

/* As model_proof_run. A folder that lacks a file or mixes steps is refused. One that is whole but
 * cannot be read gets a warning, and a record with no sources. */
int zero_proof_run(const struct model_task *task, struct arena *arena, struct model_proof *out,
                   struct error *err);

#endif
