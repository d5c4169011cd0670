/* The proof that one candidate's files make whole tensors. Checks that need only the list of files
 * come first, so that a rank that commits too early costs little. */
#ifndef CHECKPOINT_COMMIT_MODEL_PROOF_H
#define CHECKPOINT_COMMIT_MODEL_PROOF_H

#include "checkpoint/commit/commit.h"
#include "checkpoint/commit/source_layout.h"
#include "checkpoint/model/build.h"

/* Everything is borrowed. */
struct model_task {
    struct store *store;
    const char *run;
    struct survey *survey;
    struct candidate *candidate;          /* MindFormers' metadata may correct its ranks. */
    const struct commit_options *options; /* As they apply to this model. */
    bool staged;                          /* As in struct proof_request. */
    struct digest identity;
    struct warnings *warnings; /* May be NULL. */
    bool *repeated; /* Set for each file of the survey whose own warnings went to `warnings`. */
};

/* Start it zeroed, and release it whatever the outcome. */
struct model_proof {
    /* All but its `folder`. It has no sources if allow_missing let an index lose them all. */
    struct model_record record;
    const struct model *model; /* NULL if a file came without its key. */
    bool incremental;
    json_t *values, *source; /* As the manifest shows them. */
    json_t *missing_ranks;   /* After a failure: an array of absent ranks, or NULL. */
};

/* The record lives in the arena and borrows from the survey. */
int model_proof_run(const struct model_task *task, struct arena *arena, struct model_proof *out,
                    struct error *err);
void model_proof_release(struct model_proof *proof);

/* Whether a proof failed because of what the files hold, and not for a fault of the server. */
bool model_proof_blames_files(const struct error *err);

/* Sets *out to the ranks below ranks= that the candidate, which may be NULL, has no file of. It is
 * a courtesy beside another error, so a failure leaves *out alone. */
void model_proof_list_missing(const struct survey_input *in, struct candidate *candidate,
                              const struct commit_options *options, json_t **out);

/* Adds the warnings that a file got when it was uploaded. */
int model_proof_repeat_warnings(const struct file_record *record, struct warnings *warnings,
                                struct error *err);

#endif
