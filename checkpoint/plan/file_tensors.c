/* The tensor set of one uploaded file that is converted on its own. */
#include <string.h>

#include "base/mem.h"
#include "checkpoint/plan/cached_record.h"
#include "checkpoint/plan/steps.h"
#include "checkpoint/survey/input.h"
#include "formats/safetensors/safetensors.h"
#include "layouts/pytorch/dcp.h"
#include "layouts/source.h"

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
    mem_free(all);
}

static int add_names(struct version_names *all, struct index *index, const struct file_row *file,
                     struct error *err)
{
    struct file_record *record = NULL;
    int rc;

    if (!input_is_weights(file))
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

static int learn_names(const struct view_inputs *inputs, struct tensor_set *set, struct error *err)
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
        struct leaf leaf = {.piece = {holder, piece->location, piece->strides},
                            .name = piece->tensor.name};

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

static const struct model_record *model_of_file(const struct contents *contents, const char *path,
                                                int64_t *rank)
{
    const struct version_record *record = &contents->record;

    for (const struct model_record *model = record->models;
         model < record->models + record->model_count; model++) {
        for (size_t i = 0; model->ranked && i < model->source_count; i++) {
            *rank = model->sources[i].rank;
            if (strcmp(model->sources[i].path, path) == 0)
                return model;
        }
    }
    return NULL;
}

/* Sets *out to whether the piece is a slice of a tensor of its type that has several elements. */
static int is_slice_of_many(const struct view_inputs *inputs, struct expr_part piece,
                            struct arena *arena, bool *out, struct error *err)
{
    const char *path = ((const struct leaf *)piece.leaf)->piece.file->path;
    const char *name = piece.stored->name;
    const struct contents *contents = NULL;
    const struct model *model = NULL;
    int64_t rank = RANK_NONE;
    uint64_t count = 0;

    if (contents_open(inputs->version, &contents, err) < 0)
        return -1;

    const struct model_record *record = model_of_file(contents, path, &rank);
    bool placed = record && record->readiness == MODEL_READY && rank != RANK_NONE;
    int rc = placed ? model_open(inputs->version, record->name, "source", &model, err) : 0;

    if (model && layout_renames(model->layout))
        rc = layout_global_name(model->layout, (uint32_t)rank, name, arena, &name, err);

    const struct model_tensor *whole = model && rc == 0 ? model_find(model, name) : NULL;

    *out = whole && whole->tensor.dtype == piece.stored->dtype &&
           shape_elements(whole->tensor.shape, &count) && count > 1;
    model_close(model);
    contents_close(contents);
    return rc;
}

/* step_cast spares a piece of one element or none, but a slice must get the type of the others. */
static int cast_small_slice(const struct view_inputs *inputs, struct tensor_set *set,
                            struct named_expr *tensor, struct error *err)
{
    const struct tensor *type = &tensor->expr->type;
    enum dtype dtype = inputs->request.dtype;
    bool is_slice = false;

    if (type->dtype == dtype || !dtype_is_castable(type->dtype) || tensor_is_opaque(type) ||
        type->shape.ndim == 0 || tensor_set_role(set, tensor).kind != ROLE_WEIGHT)
        return 0;
    if (is_slice_of_many(inputs, expr_part_at(tensor->expr, 0), &set->arena, &is_slice, err) < 0)
        return -1;
    return is_slice ? step_replace(tensor, expr_cast(tensor->expr, dtype, &set->arena, err), err)
                    : 0;
}

static int add_change(struct tensor_changes *changes, struct tensor_change change,
                      struct arena *arena, struct error *err)
{
    const char *name = change.name;

    /* The files of a job's ranks repeat the same names. */
    if (table_get_text(&changes->by_name, change.stored_name, NULL) ||
        (name && !change.cast && strcmp(name, change.stored_name) == 0))
        return 0;
    change.stored_name = arena_strdup(arena, change.stored_name, err);
    change.name = name ? arena_strdup(arena, name, err) : NULL;
    if (!change.stored_name || (name && !change.name))
        return -1;
    return tensor_changes_add(changes, change, err);
}

static int list_changes(const struct view_inputs *inputs, const struct file_record *record,
                        const struct tensor_set *set, struct arena *arena,
                        struct tensor_changes *changes, struct error *err)
{
    for (size_t i = 0; i < record->piece_count; i++) {
        const char *name = record->pieces[i].tensor.name;

        if (!inputs_admits(inputs, name) &&
            add_change(changes, (struct tensor_change){.stored_name = name}, arena, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < set->count; i++) {
        struct expr_part part = expr_part_at(set->tensors[i].expr, 0);
        struct tensor_change change = {part.stored->name, set->tensors[i].name,
                                       part.dtype == part.stored->dtype ? DTYPE_NONE : part.dtype};

        if (add_change(changes, change, arena, err) < 0)
            return -1;
    }
    return 0;
}

/* PyTorch's offsets go by the tensors' names. */
static int rewrite_offsets(const struct view_inputs *inputs, const struct file_record *record,
                           struct tensor_set *set, struct file_pair *pair, struct error *err)
{
    struct bytes info = {(const uint8_t *)pair->value, pair->value_size};
    struct tensor_changes changes = {0};
    struct buffer text = {0};
    int rc = -1;

    if (list_changes(inputs, record, set, &set->arena, &changes, err) == 0 &&
        dcp_rewrite(info, &changes, &text, err) == 0) {
        pair->value = arena_strdup(&set->arena, buffer_text(&text), err);
        pair->value_size = text.size;
        rc = pair->value ? 0 : -1;
    }
    buffer_release(&text);
    tensor_changes_release(&changes);
    return rc;
}

static int keep_metadata(const struct view_inputs *inputs, const struct file_record *record,
                         struct tensor_set *set, struct error *err)
{
    struct file_pair *kept = arena_alloc(&set->arena, record->metadata_count, sizeof *kept, err);
    bool names_change = inputs->name_map || set->count < record->piece_count;

    if (!kept)
        return -1;
    for (size_t i = 0; i < record->metadata_count; i++) {
        struct file_pair pair = record->metadata[i];

        /* The writer marks Int4 tensors afresh. */
        if (names_change && strcmp(pair.value, SAFETENSORS_INT4_MARK) == 0)
            continue;
        if (names_change && strcmp(pair.key, DCP_METADATA_KEY) == 0 &&
            rewrite_offsets(inputs, record, set, &pair, err) < 0)
            return -1;
        kept[set->metadata_count++] = pair;
    }
    set->metadata = kept;
    return 0;
}

/* Whatever the outcome, the caller ends *out, which starts as NULL. */
static int convert(const struct view_inputs *inputs, const struct file_row *file,
                   struct cached_record *cached, struct tensor_set **out, struct error *err)
{
    bool casts = inputs->request.dtype != DTYPE_NONE;

    if (file_map_check_key(&cached->record->map, inputs_key(inputs), err) < 0 ||
        tensor_set_new(inputs, out, err) < 0)
        return -1;

    struct tensor_set *set = *out;

    tensor_set_hold(set, &cached->cached);
    if (list_pieces(file, cached->record, set, err) < 0 ||
        ((casts || inputs->name_map) && learn_names(inputs, set, err) < 0) ||
        step_filter(inputs, set, err) < 0 || step_rename(inputs, set, err) < 0 ||
        step_cast(inputs, set, err) < 0)
        return -1;
    return casts ? step_each(inputs, set, cast_small_slice, err) : 0;
}

int tensor_set_of_file(const struct view_inputs *inputs, const struct file_row *file,
                       struct tensor_set **out, bool *encrypted, struct error *err)
{
    struct cached_record *cached = NULL;
    struct tensor_set *set = NULL;
    int rc = -1;

    if (cached_record_open(inputs->store, file, &cached, err) == 0 &&
        convert(inputs, file, cached, &set, err) == 0 &&
        keep_metadata(inputs, cached->record, set, err) == 0) {
        *encrypted = cached->record->map.encryption != NULL;
        *out = set;
        set = NULL;
        rc = 0;
    }
    tensor_set_close(set);
    cached_record_close(cached);
    return rc;
}

int tensor_changes_of_file(const struct view_inputs *inputs, const struct file_row *file,
                           struct arena *arena, struct tensor_changes *changes, bool *emptied,
                           struct error *err)
{
    struct cached_record *cached = NULL;
    struct tensor_set *set = NULL;
    int rc = -1;

    if (cached_record_open(inputs->store, file, &cached, err) == 0 &&
        convert(inputs, file, cached, &set, err) == 0) {
        *emptied = set->count == 0 && cached->record->piece_count > 0;
        rc = list_changes(inputs, cached->record, set, arena, changes, err);
    }
    tensor_set_close(set);
    cached_record_close(cached);
    return rc;
}
