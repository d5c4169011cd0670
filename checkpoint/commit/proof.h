/* The proof that an attempt's files make a version: a survey says which files form which models,
 * and each model is then proven whole. It changes nothing in the store. */
#ifndef CHECKPOINT_COMMIT_PROOF_H
#define CHECKPOINT_COMMIT_PROOF_H

#include "checkpoint/commit/commit.h"
#include "checkpoint/model/model.h"

/* Everything is borrowed. */
struct proof_request {
    struct store *store;
    struct account *account; /* Is charged for the proof. */
    const char *run;
    const struct commit_options *options;
    json_t *metadata;            /* NULL if there is none. */
    const struct file_row *rows; /* In every state but dropped, by path. */
    size_t row_count;
    bool staged;    /* They all came in this request. */
    const char *id; /* What the version will be known by. */
};

/* Start it zeroed, and release it whatever the outcome. */
struct proof {
    struct buffer record;      /* The stored form of the version's record. */
    const struct model *model; /* The main one, if it has views. */
    uint64_t tensor_count;     /* Of the main model; if there is none, of all models. */
    bool incremental;
    json_t *missing_ranks; /* After a failure: an array of absent ranks, or NULL. */
};

/* Files that do not make a version are ERROR_CONFLICT. A model that fails beside a sound main one
 * is left out with a warning, unless the parameters speak of it. */
int proof_run(const struct proof_request *request, struct proof *out, struct error *err);
void proof_release(struct proof *proof);

#endif
