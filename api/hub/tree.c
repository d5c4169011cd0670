#include "api/hub/tree.h"

#include <string.h>

#include "base/json.h"

enum { OID_DIGITS = 40 };

static json_t *file_entry(const struct hub_file *file)
{
    return json_pack("{s:s, s:s, s:I, s:s}", "type", "file", "path", file->path, "size",
                     (json_int_t)file->size, "oid", file->etag);
}

static json_t *folder_entry(const struct hub_tree *tree, const char *path, size_t size)
{
    char oid[DIGEST_HEX_SIZE];
    struct hasher hasher;

    hasher_init(&hasher);
    hasher_add_text(&hasher, tree->id);
    hasher_add(&hasher, path, size);
    struct digest digest = hasher_finish(&hasher);

    digest_to_hex(&digest, oid);
    return json_pack("{s:s, s:s%, s:i, s:s%}", "type", "directory", "path", path, size, "size", 0,
                     "oid", oid, (size_t)OID_DIGITS);
}

static bool is_inside(const char *path, const char *folder, size_t size)
{
    return size == 0 || (!strncmp(path, folder, size) && path[size] == '/');
}

void hub_tree_siblings(const struct hub_tree *tree, json_t **array)
{
    for (size_t i = 0; i < tree->count; i++)
        json_push(array, json_pack("{s:s, s:I}", "rfilename", tree->files[i].path, "size",
                                   (json_int_t)tree->files[i].size));
}

void hub_tree_list(const struct hub_tree *tree, const char *folder, bool recursive, json_t **array)
{
    size_t size = strlen(folder);

    for (size_t i = 0; i < tree->count; i++) {
        const char *path = tree->files[i].path;

        if (!is_inside(path, folder, size))
            continue;
        const char *slash = strchr(path + size + (size > 0), '/');

        if (!slash || recursive)
            json_push(array, file_entry(&tree->files[i]));
        /* The files of a folder are neighbours, so it is listed with the first of them. */
        for (; slash; slash = recursive ? strchr(slash + 1, '/') : NULL)
            if (i == 0 || !is_inside(tree->files[i - 1].path, path, (size_t)(slash - path)))
                json_push(array, folder_entry(tree, path, (size_t)(slash - path)));
    }
}

void hub_tree_describe(const struct hub_tree *tree, const char *path, json_t **array)
{
    size_t size = strlen(path);

    for (size_t i = 0; size > 0 && i < tree->count; i++) {
        const struct hub_file *file = &tree->files[i];
        bool is_file = !strcmp(file->path, path);

        if (is_file || is_inside(file->path, path, size)) {
            json_push(array, is_file ? file_entry(file) : folder_entry(tree, path, size));
            return;
        }
    }
}
