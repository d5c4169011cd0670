/* A name map that is written as "rules", which can move rows as well as rename. docs/name-maps.md
 * describes the language.
 *
 * A rule has two sides, and each says how the same parts lie in its tensors. Applying a rule takes
 * one side's tensors apart and puts the other side's together, so a map also runs in reverse.
 * Rules never change, so threads may share them. */
#ifndef LAYOUTS_MAPS_RULES_H
#define LAYOUTS_MAPS_RULES_H

#include "layouts/maps/formula.h"
#include "layouts/maps/pattern.h"

enum { MAP_PARTS_MAX = 64, MAP_NAMES_MAX = 2048 };

struct map_side {
    /* The first spelling of each name: one for all parts, one for each, or none. */
    const struct pattern *names;
    size_t name_count;
    const json_t *groups, *padded; /* Formulas, or NULL. */
    bool transposed;
    bool stacked_in_rows; /* Else each index that a name lacks is a leading dimension. */
};

struct map_rule {
    struct map_side from, to; /* Already swapped in a map that runs in reverse. */
    const json_t *when;       /* A formula, or NULL. */
    const json_t *optional;   /* A formula, or NULL. See completeness.h. */
    const char *refusal;      /* NULL, or why a tensor that the rule takes is refused. */
    const json_t *shape; /* NULL, or for each dimension null, a formula, or one for each part. */
    size_t part_count;
    uint32_t axis;    /* Along which the parts lie. */
    unsigned indices; /* Those of both sides. */
};

/* One spelling of one of the names that a rule takes. */
struct map_source {
    struct pattern pattern;
    const struct map_rule *rule;
    size_t place; /* Among the names of the rule's side. */
};

struct map_rules {
    const struct map_source *sources; /* In the document's order. */
    size_t source_count;
    const struct map_rule *rules;
    size_t rule_count;
    struct formula_scope scope; /* With the switches' defaults, and no config. */
    const json_t *refusals;     /* A list of {"when", "because"}, or NULL. */
    const json_t *prefixes;     /* A list of text, or NULL. */
    const char *settings;       /* "mindformers", "megatron" or NULL. */
    bool strict;                /* A weight that no rule takes is refused. */
    bool complete;              /* A model that lacks a rule's tensor is refused. */
    bool uses_config;

    json_t *document;
    struct arena arena;
};

/* Retains the document. A malformed one is ERROR_BAD_FORMAT. The caller ends *out with
 * map_rules_free, which accepts NULL. */
int map_rules_parse(json_t *document, struct map_rules **out, struct error *err);
void map_rules_free(struct map_rules *map);

#endif
