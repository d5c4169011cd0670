/* A request with everything that it names looked up. It belongs to that request: it holds the lease
 * and the keys, so nothing in the cache may point to it. */
#ifndef CHECKPOINT_PLAN_INPUTS_H
#define CHECKPOINT_PLAN_INPUTS_H

#include "base/cache.h"
#include "checkpoint/catalog/version.h"
#include "checkpoint/model/contents.h"
#include "checkpoint/model/model.h"
#include "checkpoint/plan/request.h"
#include "layouts/maps/rules.h"
#include "layouts/name_map.h"
#include "layouts/verdict.h"
#include "reshard/expr.h"

/* Whether a request's name map and layout apply to its model, from the cache. */
struct view_verdict {
    struct layout_verdict found;
    /* Under a name map with rules: all that it makes of the model, sorted by name. */
    struct layout_tensor *mapped;
    size_t mapped_count;
    struct arena arena;
    struct cached cached;
};

struct view_inputs {
    struct store *store;
    struct version *version;
    struct version *config_version; /* That of config=, else NULL. */
    struct view_request request;    /* With strings of its own. */
    /* What name_map= names, by its kind. At least one is NULL. */
    const struct name_map *name_map;
    const struct map_rules *map_rules;

    /* Set by inputs_load_contents. */
    const struct contents *contents;
    const struct contents *config_contents; /* That of config=, else NULL. */

    /* Set by inputs_load_model. */
    const struct model *model;
    const struct layout *layout; /* The stored layout that layout= names, else NULL. */
    bool source_layout;          /* layout=source. */

    /* Set by inputs_choose; see tensor_set_open_chosen. */
    const struct tensor_set *chosen;
    struct view_verdict *verdict; /* NULL with neither a plain name map nor a stored layout. */

    struct parsed_document *name_map_document, *layout_document;
    struct arena arena;
};

/* Retains `version`. Whatever the outcome, the caller ends the inputs with inputs_release, which
 * also accepts zeroed ones. They must stay in place. */
int inputs_init(struct view_inputs *inputs, struct version *version,
                const struct view_request *request, struct error *err);
void inputs_release(struct view_inputs *inputs);

/* Needs a committed version. */
int inputs_load_contents(struct view_inputs *inputs, struct error *err);
/* Where the view's config and side files lie: with its model or, under config=, with that version's
 * model of the same name or its main one. It needs the contents, and borrows from them. */
int inputs_config_folder(const struct view_inputs *inputs, const struct contents **contents,
                         const struct model_folder **folder, struct error *err);
/* Appends the text of the config.json there. `reader` names who needs it, for "config_required". */
int inputs_read_config(const struct view_inputs *inputs, const char *reader, struct buffer *out,
                       struct error *err);
/* Loads the contents too. */
int inputs_load_model(struct view_inputs *inputs, struct error *err);
/* Needs the model. It refuses a name map or layout that does not apply, except for a plan, which
 * reports that, and for files.tar, where a map need apply to only one of the models. */
int inputs_choose(struct view_inputs *inputs, struct error *err);
/* Why the name map or the layout does not apply, or NULL. Needs the chosen tensors. */
const struct error *inputs_refusal(const struct view_inputs *inputs);
/* Loads the model, checks the key, and chooses the tensors, of which there must be some. */
int inputs_prepare(struct view_inputs *inputs, struct error *err);

/* False for an open version, whose files may still change. */
bool inputs_are_cacheable(const struct view_inputs *inputs);
/* The cache key of a value of some kind that these inputs decide up to `stage`, for `rank`. It
 * covers the committed version, that of config=, the parameters, and the model and the documents
 * that are loaded so far. From VIEW_STAGE_RANK on it also covers Checkpoint-Key, so what was made
 * with a key is found only with that key. */
struct digest inputs_cache_key(const struct view_inputs *inputs, const char *kind,
                               enum view_stage stage, int64_t rank);

/* Checkpoint-Key; empty if there is none. */
struct bytes inputs_key(const struct view_inputs *inputs);
/* Whether a rank's tensors may have other names than the chosen ones. */
bool inputs_rank_renames(const struct view_inputs *inputs);
/* Whether include= and exclude= let a stored name pass. */
bool inputs_admits(const struct view_inputs *inputs, const char *name);
/* Whether replicas= settles a stored name. */
bool inputs_settles(const struct view_inputs *inputs, const char *name);
/* The expression of one whole tensor of the model. */
const struct expr *inputs_stored_expr(const struct view_inputs *inputs,
                                      const struct model_tensor *source, struct arena *arena,
                                      struct error *err);
/* For the target layout: the weight that a chosen tensor is optimizer state of, as the name map
 * leaves it; or NULL. */
int inputs_weight_of(const struct view_inputs *inputs, const struct named_expr *chosen,
                     struct arena *arena, const struct tensor **out, struct error *err);
/* The ranks of the layout or the engine. */
uint64_t inputs_rank_count(const struct view_inputs *inputs);

bool view_globs_match(const struct view_globs *globs, const char *text);

#endif
