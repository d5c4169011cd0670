/* MindFormers Checkpoint 2.0 folders, whose metadata.json says which file holds which slice. */
#ifndef LAYOUTS_MINDSPORE_MINDFORMERS_H
#define LAYOUTS_MINDSPORE_MINDFORMERS_H

#include <jansson.h>

#include "layouts/changes.h"
#include "layouts/layout.h"

/* Reads "[prefix-]{model|opt}-RANK-WORLD.safetensors" at the end of a path. A save without
 * redundancy counts files there instead of ranks, so the metadata has the last word. */
bool mindformers_file_rank(const char *path, uint32_t *rank, uint32_t *world);

/* Sets *out to NULL and succeeds if the body is some other metadata.json, or no JSON at all. */
int mindformers_parse(struct bytes body, struct layout **out, struct error *err);

/* The weights files that the metadata names, relative to its own folder. */
size_t mindformers_file_count(const struct layout *layout);
const char *mindformers_file_name(const struct layout *layout, size_t index);
/* The rank that wrote the file at that path, and that its pieces must be placed under. */
bool mindformers_storage_rank(const struct layout *layout, const char *path, uint32_t *rank);

/* Gives a metadata.json that mindformers_parse accepted as it must read after the changes. The
 * caller ends *out with json_decref. */
int mindformers_rewrite(struct bytes body, const struct tensor_changes *changes, json_t **out,
                        struct error *err);

#endif
