/* A spec with everything that it names looked up: the part of a view that all ranks share. */
#ifndef CHECKPOINT_PLAN_INPUTS_H
#define CHECKPOINT_PLAN_INPUTS_H

#include "checkpoint/catalog/version.h"
#include "checkpoint/plan/output_reader.h"
#include "checkpoint/plan/request.h"
#include "layouts/name_map.h"

struct recipe {
    struct store *store;
    struct version *version;
    struct version *config_version;  /* That of config=, else NULL. */
    struct view_spec spec;           /* With strings of its own. */
    const struct name_map *name_map; /* NULL if there is none. */

    /* Set by recipe_load_model. */
    const struct model *model;
    const struct layout *layout; /* The stored layout that layout= names, else NULL. */
    bool source_layout;          /* layout=source. */
    struct buffer config;        /* The text of config.json, for an engine. */

    /* Set by recipe_choose: the tensors that pass the filters, by stored name. */
    const struct model_tensor **chosen;
    size_t chosen_count;
    struct renaming renaming; /* Their new names. */

    struct parsed_document *name_map_document, *layout_document;
    struct arena arena;
};

/* Retains `version`. Whatever the outcome, the caller ends the recipe with recipe_release, which
 * also accepts a zeroed one. A recipe must stay in place. */
int recipe_init(struct recipe *recipe, struct version *version, const struct view_spec *spec,
                struct error *err);
void recipe_release(struct recipe *recipe);

int recipe_load_model(struct recipe *recipe, struct error *err);
/* Whether each tensor keeps its stored name and is held, so that a name can be looked up. */
bool recipe_keeps_names(const struct recipe *recipe);
/* Chooses up to `limit` tensors, from index `first` of the model on. */
int recipe_choose(struct recipe *recipe, size_t first, size_t limit, struct error *err);
/* Loads the model, checks the key and chooses among all tensors. */
int recipe_prepare(struct recipe *recipe, struct error *err);

/* Whether include= and exclude= let a stored name pass. */
bool recipe_admits(const struct recipe *recipe, const char *name);
/* Whether replicas= settles a stored name. */
bool recipe_settles(const struct recipe *recipe, const char *name);
/* Applies the name map, if there is one. */
int recipe_rename(const struct recipe *recipe, const char *const *names, size_t count,
                  struct arena *arena, struct renaming *out, struct error *err);
/* The ranks of the layout or the engine. */
uint64_t recipe_rank_count(const struct recipe *recipe);
struct output_origin recipe_origin(const struct recipe *recipe, int64_t rank);

bool view_globs_match(const struct view_globs *globs, const char *text);

#endif
