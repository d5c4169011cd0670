/* The tensor set of one uploaded file that is converted on its own. */
#include <string.h>

#include "base/mem.h"
#include "base/text.h"
#include "checkpoint/plan/cached_record.h"
#include "checkpoint/plan/steps.h"
#include "formats/safetensors/safetensors.h"

/* The tensor names of all of a version's files. A tensor's role may depend on a name in another
 * file, as when a quantized weight and its scale fall into two shards. */
struct version_names {
    struct table names;
    struct arena arena;
    struct cached cached;
};

static void destroy_names(struct cached *cached)
{
    struct version_names *all = CACHED_OWNER(cached, struct version_names, cached);

    table_release(&all->names);
    arena_release(&all->arena);
    free(all);
}

static int add_names(struct version_names *all, struct index *index, const struct file_row *file,
                     struct error *err)
{
    enum file_kind kind = file_kind_from_name(file->format);
    struct file_record *record = NULL;
    int rc;

    if (kind != FILE_KIND_CKPT && kind != FILE_KIND_SAFETENSORS)
        return 0;
    rc = file_record_load(index, file->seq, &record, err);
    for (size_t i = 0; rc == 0 && i < record->piece_count; i++) {
        const char *name = record->pieces[i].tensor.name;

        if (table_get_text(&all->names, name, NULL))
            continue;
        name = arena_strdup(&all->arena, name, err);
        rc = name ? table_put_text(&all->names, name, 0, err) : -1;
    }
    file_record_free(record);
    return rc;
}

static int load_names(void *context, struct cached **out, struct error *err)
{
    enum { TABLE_SLOT_BYTES = 32 };
    const struct version *version = context;
    struct index *index = version->store->index;
    struct version_names *all = mem_alloc(1, sizeof *all, err);
    struct file_row *rows;
    size_t count = 0;
    int rc;

    if (!all)
        return -1;
    cached_init(&all->cached, destroy_names);
    rc = index_files_list(index, version->row.seq, &all->arena, &rows, &count, err);
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = add_names(all, index, &rows[i], err);
    all->cached.bytes = all->arena.bytes + all->names.capacity * TABLE_SLOT_BYTES;
    if (rc == 0)
        *out = &all->cached;
    else
        cached_release(&all->cached);
    return rc;
}

int tensor_set_learn_names(const struct view_inputs *inputs, struct tensor_set *set,
                           struct error *err)
{
    const char *id = inputs->version->row.id;
    struct digest identity = digest_of(id, strlen(id));
    struct digest key = cache_key("version names", &identity);
    struct cached *cached;

    if (cache_get(inputs->store->cache, &key, load_names, inputs->version, &cached, err) < 0)
        return -1;
    set->stored_names = role_lookup_in(&CACHED_OWNER(cached, struct version_names, cached)->names);
    tensor_set_hold(set, cached);
    cached_release(cached);
    return 0;
}

static int list_pieces(const struct file_row *file, const struct file_record *record,
                       struct tensor_set *set, struct error *err)
{
    struct model_file *holder = arena_alloc(&set->arena, 1, sizeof *holder, err);
    struct named_expr *tensors =
        arena_alloc(&set->arena, record->piece_count, sizeof *tensors, err);
    const char *path = arena_strdup(&set->arena, file->path, err);

    if (!holder || !tensors || !path)
        return -1;
    *holder = (struct model_file){.path = path, .seq = file->seq, .map = record->map};
    for (size_t i = 0; i < record->piece_count; i++) {
        const struct piece *piece = &record->pieces[i];
        struct leaf leaf = {.piece = {holder, piece->location}};

        tensors[i].name = piece->tensor.name;
        if (step_replace(&tensors[i], leaf_expr(leaf, &piece->tensor, &set->arena, err), err) < 0)
            return -1;
    }
    named_expr_sort(tensors, record->piece_count);
    set->tensors = tensors;
    set->count = record->piece_count;
    set->origin = file->digest;
    return 0;
}

/* The writer marks Int4 tensors afresh, and PyTorch's offsets go by names that may have changed. */
static int keep_metadata(const struct view_inputs *inputs, const struct file_record *record,
                         struct tensor_set *set, struct error *err)
{
    struct file_pair *kept = arena_alloc(&set->arena, record->metadata_count, sizeof *kept, err);
    bool names_change = inputs->name_map || set->count < record->piece_count;

    if (!kept)
        return -1;
    for (size_t i = 0; i < record->metadata_count; i++) {
        const struct file_pair *pair = &record->metadata[i];

        if (!names_change || (!text_starts_with(pair->key, "DCP_") &&
                              strcmp(pair->value, SAFETENSORS_INT4_MARK) != 0))
            kept[set->metadata_count++] = *pair;
    }
    set->metadata = kept;
    return 0;
}

int tensor_set_of_file(const struct view_inputs *inputs, const struct file_row *file,
                       struct tensor_set **out, bool *encrypted, struct error *err)
{
    struct cached_record *cached = NULL;
    struct tensor_set *set = NULL;
    int rc = -1;

    if (cached_record_open(inputs->store, file, &cached, err) < 0 ||
        file_map_check_key(&cached->record->map, inputs_key(inputs), err) < 0 ||
        tensor_set_new(inputs, &set, err) < 0)
        goto out;
    tensor_set_hold(set, &cached->cached);
    if (list_pieces(file, cached->record, set, err) < 0 ||
        ((inputs->request.dtype || inputs->name_map) &&
         tensor_set_learn_names(inputs, set, err) < 0) ||
        step_filter(inputs, set, err) < 0 || step_rename(inputs, set, err) < 0 ||
        step_cast(inputs, set, err) < 0 || keep_metadata(inputs, cached->record, set, err) < 0)
        goto out;
    *encrypted = cached->record->map.encryption != NULL;
    *out = set;
    set = NULL;
    rc = 0;
out:
    tensor_set_close(set);
    cached_record_close(cached);
    return rc;
}
