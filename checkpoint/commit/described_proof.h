/* The proof of a model whose own metadata says what lies where. */
#ifndef CHECKPOINT_COMMIT_DESCRIBED_PROOF_H
#define CHECKPOINT_COMMIT_DESCRIBED_PROOF_H

#include "checkpoint/commit/model_proof.h"
#include "checkpoint/model/description.h"

/* Does all that model_proof_run does for a model with a layout. The description numbers the files
 * as the candidate lists them, and need not outlive the call. The candidate's ranks are ignored. */
int described_proof_run(const struct model_task *task, const struct description *description,
                        struct arena *arena, struct model_proof *out, struct error *err);

#endif
