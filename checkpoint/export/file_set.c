#include "checkpoint/export/file_set.h"

#include "base/json.h"
#include "base/mem.h"

void folder_release(struct folder *folder)
{
    free(folder->files);
    share_release(&folder->whole);
    arena_release(&folder->arena);
    *folder = (struct folder){0};
}

int folder_open_file(const struct folder *folder, const struct folder_file *file,
                     struct content **out, struct error *err)
{
    if (file->open(folder->recipe, file->what, out, err) < 0)
        return error_wrap(err, "%s", file->path);
    return 0;
}

int folder_add(struct folder *folder, const char *path, folder_open_fn *open, const void *what,
               struct error *err)
{
    struct folder_file file = {.path = path, .open = open, .what = what};
    struct content *content = NULL;

    if (!path ||
        mem_reserve(&folder->files, &folder->capacity, folder->count + 1, sizeof file, err) < 0 ||
        folder_open_file(folder, &file, &content, err) < 0)
        return -1;
    file.size = content->size;
    file.identity = content->identity;
    content_close(content);
    folder->files[folder->count++] = file;
    return 0;
}

static int open_original(const struct recipe *recipe, const void *what, struct content **out,
                         struct error *err)
{
    return content_open_original(recipe->store, what, out, err);
}

int folder_add_original(struct folder *folder, const char *path, const struct file_row *file,
                        struct error *err)
{
    return folder_add(folder, path, open_original, file, err);
}

static int open_literal(const struct recipe *recipe, const void *what, struct content **out,
                        struct error *err)
{
    (void)recipe;
    return content_open_literal(*(const struct bytes *)what, out, err);
}

int folder_add_json(struct folder *folder, const char *path, json_t *document, struct error *err)
{
    struct bytes *text = arena_alloc(&folder->arena, 1, sizeof *text, err);
    struct buffer written = {0};

    if (text && json_append(&written, document, err) == 0 &&
        buffer_append_text(&written, "\n", err) == 0)
        *text = (struct bytes){arena_copy(&folder->arena, written.data, written.size, err),
                               written.size};
    buffer_release(&written);
    json_decref(document);
    return text && text->data ? folder_add(folder, path, open_literal, text, err) : -1;
}

int folder_add_index(struct folder *folder, const char *path, json_t *weight_map,
                     uint64_t total_size, struct error *err)
{
    json_t *index = json_object();

    json_put(&index, "metadata", json_pack("{sI}", "total_size", (json_int_t)total_size));
    json_put(&index, "weight_map", weight_map);
    return folder_add_json(folder, path, index, err);
}
