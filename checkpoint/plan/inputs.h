/* A spec with everything that it names looked up: the part of a view that all ranks share. */
#ifndef CHECKPOINT_PLAN_INPUTS_H
#define CHECKPOINT_PLAN_INPUTS_H

#include "checkpoint/catalog/version.h"
#include "checkpoint/plan/output_reader.h"
#include "checkpoint/plan/request.h"
#include "layouts/name_map.h"

struct view_inputs {
    struct store *store;
    struct version *version;
    struct version *config_version;  /* That of config=, else NULL. */
    struct view_request request;     /* With strings of its own. */
    const struct name_map *name_map; /* NULL if there is none. */

    /* Set by inputs_load_model. */
    const struct model *model;
    const struct layout *layout; /* The stored layout that layout= names, else NULL. */
    bool source_layout;          /* layout=source. */
    struct buffer config;        /* The text of config.json, for an engine. */

    /* Set by inputs_choose: the tensors that pass the filters, by stored name. */
    const struct model_tensor **chosen;
    size_t chosen_count;
    struct renaming renaming; /* Their new names. */

    struct parsed_document *name_map_document, *layout_document;
    struct arena arena;
};

/* Retains `version`. Whatever the outcome, the caller ends the recipe with inputs_release, which
 * also accepts a zeroed one. A recipe must stay in place. */
int inputs_init(struct view_inputs *inputs, struct version *version,
                const struct view_request *request, struct error *err);
void inputs_release(struct view_inputs *inputs);

int inputs_load_model(struct view_inputs *inputs, struct error *err);
/* Whether each tensor keeps its stored name and is held, so that a name can be looked up. */
bool inputs_keeps_names(const struct view_inputs *inputs);
/* Chooses up to `limit` tensors, from index `first` of the model on. */
int inputs_choose(struct view_inputs *inputs, size_t first, size_t limit, struct error *err);
/* Loads the model, checks the key and chooses among all tensors. */
int inputs_prepare(struct view_inputs *inputs, struct error *err);

/* Whether include= and exclude= let a stored name pass. */
bool inputs_admits(const struct view_inputs *inputs, const char *name);
/* Whether replicas= settles a stored name. */
bool inputs_settles(const struct view_inputs *inputs, const char *name);
/* Applies the name map, if there is one. */
int inputs_rename(const struct view_inputs *inputs, const char *const *names, size_t count,
                  struct arena *arena, struct renaming *out, struct error *err);
/* For the target layout: the weight that a tensor is optimizer state of, renamed; or NULL. */
int inputs_weight_of(const struct view_inputs *inputs, const struct model_tensor *tensor,
                     struct arena *arena, const struct tensor **out, struct error *err);
/* The ranks of the layout or the engine. */
uint64_t inputs_rank_count(const struct view_inputs *inputs);
struct output_origin inputs_origin(const struct view_inputs *inputs, int64_t rank);

bool view_globs_match(const struct view_globs *globs, const char *text);

#endif
