/* A folder's files as the entries that the hub's listings have. No I/O. */
#ifndef API_HUB_TREE_H
#define API_HUB_TREE_H

#include <jansson.h>
#include <stdbool.h>

#include "checkpoint/export/packs/hub.h"

struct hub_tree {
    struct hub_file *files; /* Ordered by path. */
    size_t count;
    const char *id; /* Of the version. */
};

/* The part of the tree that is the file at `path`; it is empty if there is none. */
struct hub_tree hub_tree_file(const struct hub_tree *tree, const char *path);
/* The part that lies in `folder`, which is "" for the top, or deeper. */
struct hub_tree hub_tree_folder(const struct hub_tree *tree, const char *folder);

/* Each of these appends to a JSON array, and leaves it NULL if memory runs out. */

/* {"rfilename", "size"} for every file. */
void hub_tree_siblings(const struct hub_tree *tree, json_t **array);
/* What lies in `folder`. */
void hub_tree_list(const struct hub_tree *tree, const char *folder, bool recursive, json_t **array);
/* The file or folder at `path`, if there is one. */
void hub_tree_describe(const struct hub_tree *tree, const char *path, json_t **array);

#endif
