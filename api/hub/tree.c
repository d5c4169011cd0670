#include "api/hub/tree.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/json.h"

enum { OID_DIGITS = 40 };

/* The size of the text that would stand for the file in git. Clients insist on the field. */
static int pointer_size(const struct hub_file *file)
{
    return snprintf(NULL, 0,
                    "version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %" PRIu64 "\n",
                    file->sha256, file->size);
}

/* Clients take lfs.oid for the file's SHA-256, whatever its size. */
static json_t *file_entry(const struct hub_file *file)
{
    json_t *entry = json_pack("{s:s, s:s, s:I, s:s}", "type", "file", "path", file->path, "size",
                              (json_int_t)file->size, "oid", file->etag);

    if (*file->sha256)
        json_put(&entry, "lfs",
                 json_pack("{s:s, s:I, s:i}", "oid", file->sha256, "size", (json_int_t)file->size,
                           "pointerSize", pointer_size(file)));
    return entry;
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

struct hub_tree hub_tree_file(const struct hub_tree *tree, const char *path)
{
    size_t at = 0;

    while (at < tree->count && strcmp(tree->files[at].path, path) != 0)
        at++;
    return (struct hub_tree){tree->files + at, at < tree->count, tree->id};
}

struct hub_tree hub_tree_folder(const struct hub_tree *tree, const char *folder)
{
    size_t size = strlen(folder), first = 0, end = tree->count;

    while (first < end && !is_inside(tree->files[first].path, folder, size))
        first++;
    while (first < end && !is_inside(tree->files[end - 1].path, folder, size))
        end--;
    return (struct hub_tree){tree->files + first, end - first, tree->id};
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
    struct hub_tree file = hub_tree_file(tree, path);

    if (file.count > 0)
        json_push(array, file_entry(file.files));
    else if (*path && hub_tree_folder(tree, path).count > 0)
        json_push(array, folder_entry(tree, path, strlen(path)));
}
