#include "checkpoint/export/file_set.h"

#include "base/json.h"
#include "base/mem.h"
#include "checkpoint/names.h"

static void destroy_folder(struct cached *cached)
{
    struct file_set *folder = CACHED_OWNER(cached, struct file_set, cached);

    for (size_t i = 0; i < folder->count; i++)
        byte_source_close(folder->files[i].source);
    mem_free(folder->files);
    tensor_set_close(folder->whole);
    arena_release(&folder->arena);
    mem_free(folder);
}

struct folder_load {
    struct view_inputs *inputs;
    file_set_fill *fill;
    struct digest key;
};

static int load_folder(void *context, struct cached **out, struct error *err)
{
    const struct folder_load *load = context;
    struct file_set *folder = mem_alloc(1, sizeof *folder, err);

    if (!folder)
        return -1;
    cached_init(&folder->cached, destroy_folder);
    folder->inputs = load->inputs;
    folder->key = load->key;
    if (load->fill(folder, err) < 0) {
        file_set_close(folder);
        return -1;
    }
    folder->inputs = NULL;
    folder->cached.bytes += folder->arena.bytes + folder->capacity * sizeof *folder->files +
                            (folder->whole ? tensor_set_uncharged(folder->whole) : 0);
    *out = &folder->cached;
    return 0;
}

int file_set_open(struct view_inputs *inputs, const char *kind, file_set_fill *fill,
                  const struct file_set **out, struct error *err)
{
    struct folder_load load = {inputs, fill,
                               inputs_cache_key(inputs, kind, VIEW_STAGE_FILE, RANK_NONE)};
    struct cached *cached;

    if ((inputs_are_cacheable(inputs)
             ? cache_get(inputs->store->cache, &load.key, load_folder, &load, &cached, err)
             : load_folder(&load, &cached, err)) < 0)
        return -1;
    *out = CACHED_OWNER(cached, struct file_set, cached);
    return 0;
}

const struct file_set *file_set_retain(const struct file_set *folder)
{
    cached_retain((struct cached *)&folder->cached);
    return folder;
}

void file_set_close(const struct file_set *folder)
{
    if (folder)
        cached_release((struct cached *)&folder->cached);
}

int file_set_open_file(const struct file_set *folder, const struct view_inputs *inputs,
                       const struct file_set_entry *file, const struct byte_source **out,
                       struct error *err)
{
    struct hasher hasher;
    struct digest key;

    if (file->source) {
        *out = byte_source_retain(file->source);
        return 0;
    }
    hasher_init(&hasher);
    hasher_add_text(&hasher, "file of a folder");
    hasher_add(&hasher, &folder->key, sizeof folder->key);
    hasher_add(&hasher, &file->identity, sizeof file->identity);
    hasher_add_text(&hasher, file->path);
    key = hasher_finish(&hasher);
    if (byte_source_open(inputs, &key, file->build, file->what, out, err) < 0)
        return error_wrap(err, "%s", file->path);
    return 0;
}

/* Takes over the source, and keeps it unless the entry can build it again. */
static int add_entry(struct file_set *folder, struct file_set_entry file,
                     const struct byte_source *source, struct error *err)
{
    int rc = mem_reserve(&folder->files, &folder->capacity, folder->count + 1, sizeof file, err);

    if (rc == 0) {
        file.size = source->size;
        file.identity = source->identity;
        if (!file.build) {
            file.source = byte_source_retain(source);
            folder->cached.bytes += source->cached.bytes;
            ((struct byte_source *)source)->cached.bytes = 0;
        }
        folder->files[folder->count++] = file;
    }
    byte_source_close(source);
    return rc;
}

int file_set_add(struct file_set *folder, const char *path, byte_source_build *build,
                 const void *what, struct error *err)
{
    struct file_set_entry file = {.path = path, .build = build, .what = what};
    const struct byte_source *source;

    if (!path)
        return -1;
    if (build(folder->inputs, what, &source, err) < 0)
        return error_wrap(err, "%s", path);
    return add_entry(folder, file, source, err);
}

int file_set_add_original(struct file_set *folder, const char *path, const struct file_row *file,
                          struct error *err)
{
    const struct byte_source *source;

    if (names_is_in_git(file->path))
        return 0;
    if (!path || !(path = arena_strdup(&folder->arena, path, err)) ||
        byte_source_new_original(file, &source, err) < 0)
        return -1;
    return add_entry(folder, (struct file_set_entry){.path = path}, source, err);
}

int file_set_add_bytes(struct file_set *folder, const char *path, struct bytes bytes,
                       struct error *err)
{
    const struct byte_source *source;

    if (!path || byte_source_new_literal(bytes, &source, err) < 0)
        return -1;
    return add_entry(folder, (struct file_set_entry){.path = path}, source, err);
}

int file_set_add_json(struct file_set *folder, const char *path, json_t *document,
                      struct error *err)
{
    struct buffer text = {0};
    int rc = -1;

    if (json_append(&text, document, err) == 0 && buffer_append_text(&text, "\n", err) == 0)
        rc = file_set_add_bytes(folder, path, (struct bytes){text.data, text.size}, err);
    buffer_release(&text);
    json_decref(document);
    return rc;
}
