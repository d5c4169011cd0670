/* Layouts written as JSON rules. docs/layouts.md describes the language. */
#ifndef LAYOUTS_RULES_RULES_H
#define LAYOUTS_RULES_RULES_H

#include <jansson.h>

#include "base/glob_index.h"
#include "layouts/mesh.h"

struct rule {
    const char *match;
    struct split_rule cut;
    uint32_t first_split;   /* The dimension that parts, unit and the like apply to. */
    struct holding holding; /* The cut on each stage that the rule names. */
};

/* A range of layers on one stage. */
struct layer_range {
    uint64_t first, count;
    uint64_t first_local;
};

struct layers {
    /* The pattern on either side of the star that stands for the number; NULL if none is given. */
    const char *head, *tail;
    const struct layer_range *ranges; /* Range i is on stage i % stage_count. */
    size_t range_count;
    bool local_numbers;
};

struct rules {
    const char *text; /* The document in a canonical form. */
    const struct rule *list;
    size_t count;
    struct glob_index index; /* Of each rule's pattern. */
    struct layers layers;
};

extern const struct layout_ops rules_ops;

/* Whether the document is meant as rules. */
bool rules_recognise(const json_t *document);
int rules_parse(json_t *document, struct layout **out, struct error *err);

/* The rule that takes a tensor, or NULL. `weight` names the weight that it is optimizer state of,
 * or is NULL. If `follows` is given, it tells whether the rule is that weight's. */
const struct rule *rules_taker(const struct rules *rules, const char *name, const char *weight,
                               bool *follows);
bool rules_is_in_a_layer(const struct rules *rules, const char *name, struct state_link link);

/* Between a layer's number in the model and in its stage. Other names come back as they are. */
int rules_local_name(const struct layout *layout, const char *name, struct state_link link,
                     struct arena *arena, const char **out, struct error *err);
int rules_global_name(const struct layout *layout, uint32_t stage, const char *name,
                      struct arena *arena, const char **out, struct error *err);

#endif
