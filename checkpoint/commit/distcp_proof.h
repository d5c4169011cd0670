/* The proof of a PyTorch distributed checkpoint, whose .metadata describes its model. */
#ifndef CHECKPOINT_COMMIT_DISTCP_PROOF_H
#define CHECKPOINT_COMMIT_DISTCP_PROOF_H

#include "checkpoint/commit/model_proof.h"

/* For a CANDIDATE_DISTCP, as model_proof_run. A file that is missing, cut short or from another
 * save is refused by name. A folder that is whole but cannot be read, such as a compressed one,
 * gives a warning and no model; so does any fault under allow_missing=tensors. */
int distcp_proof_run(const struct model_task *task, struct arena *arena, struct model_proof *out,
                     struct error *err);

#endif
