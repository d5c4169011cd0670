/* Single values, and short lists of them, from a YAML file of settings, read with libyaml. */
#ifndef FORMATS_YAML_SETTINGS_H
#define FORMATS_YAML_SETTINGS_H

#include "base/json.h"

/* Looks in the mapping at `path`, a list of keys that ends with NULL, for each key of `wanted`.
 * Aliases and merge keys count. *out is an object of those that it has, typed as PyYAML would, or
 * NULL if there is no such mapping; the caller ends it with json_decref. Malformed YAML, and YAML
 * too intricate to read quickly, is ERROR_BAD_FORMAT. */
int yaml_settings_read(struct bytes text, const char *const *path, const json_t *wanted,
                       json_t **out, struct error *err);
/* The value that text without quotes stands for. NULL if memory runs out. */
json_t *yaml_settings_value(const char *text);

#endif
