/* A name map is either "rules", which maps/rules.h describes, or plain, as described here.
 *
 * A plain map renames tensors. Each `*` in a key fills the same-numbered `*` in its value.
 *
 * A key with no `*` wins over patterns; among patterns the first in the document wins. A name that
 * no rule matches stays. Optimizer state with no key of its own is renamed with its weight; a key
 * that matches the weight too is not its own. Threads may share a map. */
#ifndef LAYOUTS_NAME_MAP_H
#define LAYOUTS_NAME_MAP_H

#include "base/arena.h"
#include "base/buffer.h"
#include "base/role.h"

struct map_rules;
struct name_map;

/* The caller ends *out with name_map_free, which accepts NULL. */
int name_map_parse(struct bytes body, struct name_map **out, struct error *err);
void name_map_free(struct name_map *map);
size_t name_map_rule_count(const struct name_map *map);
/* NULL for a plain map. The functions below that take a map are for plain ones only. */
const struct map_rules *name_map_rules(const struct name_map *map);

/* The weight whose new name a tensor with that role follows, written to `text`; NULL if none. */
const char *name_map_weight_of(const char *name, struct role role, struct role_lookup model,
                               char text[ROLE_NAME_SIZE]);

/* Everything here lives in the arena or is borrowed from the given names. */
struct renaming {
    const char **names;  /* For each given name its new one; the same pointer if it stays. */
    const char **unused; /* The keys of the rules that renamed nothing. */
    size_t unused_count;
};

/* Renames a set of distinct names. Two that end up equal are ERROR_CONFLICT, "name_clash".
 * `model` knows all of the model's names, of which these may be only some. */
int name_map_apply(const struct name_map *map, const char *const *names, size_t count,
                   struct role_lookup model, struct arena *arena, struct renaming *out,
                   struct error *err);
/* The new name of one tensor: `name` itself if it stays, or a copy in the arena. */
int name_map_rename(const struct name_map *map, const char *name, struct role_lookup model,
                    struct arena *arena, const char **out, struct error *err);
/* Sets *out to whether a key matches the tensor or its weight, even if the name stays. */
int name_map_matches(const struct name_map *map, const char *name, struct role_lookup model,
                     struct arena *arena, bool *out, struct error *err);

#endif
