/* A tensor set: the tensors of one weights file, each with the expression that computes it.
 *
 * A set is filled by the steps of steps.h and then never changes. It is counted by reference and
 * keeps alive whatever its expressions borrow, but holds no lease, key or plaintext, so it may
 * outlive its request in the cache. The caller ends each *out with tensor_set_close. */
#ifndef CHECKPOINT_PLAN_TENSOR_SET_H
#define CHECKPOINT_PLAN_TENSOR_SET_H

#include "base/cache.h"
#include "base/role.h"
#include "checkpoint/plan/holders.h"
#include "checkpoint/plan/inputs.h"
#include "checkpoint/plan/leaf.h"
#include "layouts/changes.h"
#include "layouts/maps/apply.h"

struct tensor_set_dropped {
    const char *name, *reason;
};

struct tensor_set {
    const struct named_expr *tensors; /* Sorted by name. */
    size_t count;
    int64_t rank;         /* RANK_NONE for a whole model. */
    struct digest origin; /* Names the model or the file that the leaves come from. */
    /* Finds the stored names, with those that a filter left out, to tell a tensor's role. */
    struct role_lookup stored_names;
    const struct file_pair *metadata;
    size_t metadata_count;
    bool for_torch; /* The metadata says "format": "pt", which Transformers asks for. */

    const char *const *unused_rules; /* The keys of the name map that renamed nothing. */
    size_t unused_rule_count;
    /* From a name map with rules. */
    const char *switches; /* As the JSON of a plan. */
    const struct map_order *orders;
    size_t order_count;

    /* From an engine's plan. */
    const char *file_name;
    const struct tensor_set_dropped *dropped;
    size_t dropped_count;
    const char *const *missing;
    size_t missing_count;

    struct arena arena;
    /* The rest is the module's own. */
    struct cached cached;
    const struct model *model;
    struct cached *held[4];
    size_t held_count;
};

/* The model's tensors after the filters and the name map, each whole, from the cache. All ranks'
 * sets are made from it. inputs_choose keeps it in inputs->chosen. */
int tensor_set_open_chosen(const struct view_inputs *inputs, const struct tensor_set **out,
                           struct error *err);

/* These take inputs with chosen tensors. `rank` is RANK_NONE if there is no layout or engine. */

/* What `rank` gets, from the cache. */
int tensor_set_open(const struct view_inputs *inputs, int64_t rank, const struct tensor_set **out,
                    struct error *err);
/* The same, built afresh and not cached, for a caller that goes through every rank. */
int tensor_set_build(const struct view_inputs *inputs, const struct holders *holders, int64_t rank,
                     const struct tensor_set **out, struct error *err);
/* A set of the one tensor of that name that `rank` gets, or an empty one. Only that tensor is
 * planned, unless an engine or a pipeline stage renames it. The caller may apply more steps. */
int tensor_set_build_one(const struct view_inputs *inputs, int64_t rank, const char *name,
                         struct tensor_set **out, struct error *err);

/* The tensors of one uploaded file, each as it is stored there, after the filters, the name map and
 * the cast. It needs no loaded model, and checks the key. *encrypted says whether the file is. */
int tensor_set_of_file(const struct view_inputs *inputs, const struct file_row *file,
                       struct tensor_set **out, bool *encrypted, struct error *err);
/* Adds what that does to the file's tensors, with the names copied into the arena. *emptied says
 * whether the filters take the last of them. */
int tensor_changes_of_file(const struct view_inputs *inputs, const struct file_row *file,
                           struct arena *arena, struct tensor_changes *changes, bool *emptied,
                           struct error *err);

/* An empty set, which holds the request's documents. */
int tensor_set_new(const struct view_inputs *inputs, struct tensor_set **out, struct error *err);
/* A set that reads as `from` does. The caller may change its fields until it is shared. */
int tensor_set_derive(const struct tensor_set *from, struct tensor_set **out, struct error *err);
/* Retains a value that the set borrows from, until the set ends. */
void tensor_set_hold(struct tensor_set *set, struct cached *value);

const struct tensor_set *tensor_set_retain(const struct tensor_set *set);
/* Accepts NULL. */
void tensor_set_close(const struct tensor_set *set);
/* Its own memory, less what the cache has charged to the budget. */
size_t tensor_set_uncharged(const struct tensor_set *set);

/* NULL if there is none of that name. */
const struct named_expr *tensor_set_find(const struct tensor_set *set, const char *name);
/* The index of the first tensor whose name sorts after `after`, which may be NULL. */
size_t tensor_set_first_after(const struct tensor_set *set, const char *after);
/* What one of the set's tensors is to its model, by its stored name and by its present one. */
struct role tensor_set_role(const struct tensor_set *set, const struct named_expr *tensor);

#endif
