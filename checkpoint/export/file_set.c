#include "checkpoint/export/file_set.h"

#include "base/json.h"
#include "base/mem.h"

void file_set_release(struct file_set *folder)
{
    free(folder->files);
    tensor_set_release(&folder->whole);
    arena_release(&folder->arena);
    *folder = (struct file_set){0};
}

int file_set_open_file(const struct file_set *folder, const struct file_set_entry *file,
                       struct byte_source **out, struct error *err)
{
    if (file->open(folder->inputs, file->what, out, err) < 0)
        return error_wrap(err, "%s", file->path);
    return 0;
}

int file_set_add(struct file_set *folder, const char *path, file_set_open_fn *open,
                 const void *what, struct error *err)
{
    struct file_set_entry file = {.path = path, .open = open, .what = what};
    struct byte_source *content = NULL;

    if (!path ||
        mem_reserve(&folder->files, &folder->capacity, folder->count + 1, sizeof file, err) < 0 ||
        file_set_open_file(folder, &file, &content, err) < 0)
        return -1;
    file.size = content->size;
    file.identity = content->identity;
    byte_source_close(content);
    folder->files[folder->count++] = file;
    return 0;
}

static int open_original(const struct view_inputs *inputs, const void *what,
                         struct byte_source **out, struct error *err)
{
    return byte_source_open_original(inputs->store, what, out, err);
}

int file_set_add_original(struct file_set *folder, const char *path, const struct file_row *file,
                          struct error *err)
{
    return file_set_add(folder, path, open_original, file, err);
}

static int open_literal(const struct view_inputs *inputs, const void *what,
                        struct byte_source **out, struct error *err)
{
    (void)inputs;
    return byte_source_open_literal(*(const struct bytes *)what, out, err);
}

int file_set_add_json(struct file_set *folder, const char *path, json_t *document,
                      struct error *err)
{
    struct bytes *text = arena_alloc(&folder->arena, 1, sizeof *text, err);
    struct buffer written = {0};

    if (text && json_append(&written, document, err) == 0 &&
        buffer_append_text(&written, "\n", err) == 0)
        *text = (struct bytes){arena_copy(&folder->arena, written.data, written.size, err),
                               written.size};
    buffer_release(&written);
    json_decref(document);
    return text && text->data ? file_set_add(folder, path, open_literal, text, err) : -1;
}

int file_set_add_index(struct file_set *folder, const char *path, json_t *weight_map,
                       uint64_t total_size, struct error *err)
{
    json_t *index = json_object();

    json_put(&index, "metadata", json_pack("{sI}", "total_size", (json_int_t)total_size));
    json_put(&index, "weight_map", weight_map);
    return file_set_add_json(folder, path, index, err);
}
