/* The survey says which of a version's files form which models.
 *
 * It is a function of the paths, the commit's parameters and a few small files, which it reads
 * through its input. Each convention has a file in this folder. Nothing outside the folder tells by
 * a file's name what it belongs to: commit proves each candidate, and records the result. */
#ifndef CHECKPOINT_SURVEY_SURVEY_H
#define CHECKPOINT_SURVEY_SURVEY_H

#include "checkpoint/catalog/version_record.h"
#include "checkpoint/survey/grouping.h"
#include "checkpoint/survey/mindspore.h"

/* A zeroed survey is safe to release. */
struct survey {
    const struct survey_input *in;
    struct candidate *candidates; /* The main one first; then the others by path, pickles last. */
    size_t count;
    bool has_main;

    /* The rest is this folder's own. */
    struct index_list indexes, pickle_indexes;
    struct strategy_list strategies; /* Read when first needed; `files` is NULL until then. */
    struct arena arena;
};

/* Refuses only what concerns the whole version: a files= that picks nothing, a save that is all
 * unfinished and a damaged index. `warnings` may be NULL. Release *out whatever the outcome. */
int survey_run(const struct survey_input *in, struct survey *out, struct warnings *warnings,
               struct error *err);

/* The survey of a version whose record names only the files of its one model, or none. */
int survey_recall(const struct survey_input *in, const struct model_record *model,
                  struct survey *out, struct error *err);

void survey_release(struct survey *survey);

/* Refuses a candidate whose names show that it mixes steps or lacks a file. */
int survey_check_names(const struct survey *survey, const struct candidate *candidate,
                       struct warnings *warnings, struct error *err);

/* Whether all of its files are named as in "model-00001-of-00002.safetensors". */
bool survey_is_numbered_shards(const struct candidate *candidate);

/* The strategy files that may describe the candidate, in the arena: those in its own folder if the
 * version has several jobs, else all. */
int survey_strategies(struct survey *survey, const struct candidate *candidate, struct arena *arena,
                      struct strategy_list *out, struct error *err);

#endif
