#include "checkpoint/plan/tensor_set.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/plan/engine.h"
#include "formats/safetensors/safetensors.h"
#include "layouts/layout.h"

static int compare_outputs(const void *a, const void *b)
{
    return strcmp(((const struct output *)a)->tensor.name, ((const struct output *)b)->tensor.name);
}

static void sort_outputs(struct tensor_set *set)
{
    for (size_t i = 1; i < set->count; i++) {
        if (compare_outputs(&set->outputs[i - 1], &set->outputs[i]) > 0) {
            qsort(set->outputs, set->count, sizeof *set->outputs, compare_outputs);
            return;
        }
    }
}

/* `whole` decides the cast, so that a share of one element is cast like the others. */
static int add_output(const struct view_inputs *inputs, struct tensor_set *set, const char *name,
                      const struct output_part *part, const struct tensor *whole, struct error *err)
{
    enum dtype dtype = part->stored->dtype == whole->dtype
                           ? output_dtype(whole, inputs->request.dtype)
                           : output_dtype(part->stored, inputs->request.dtype);

    return output_init(name, part, dtype, &set->arena, &set->outputs[set->count++], err);
}

/* Adds the chosen tensor `index`, whole or as the target layout cuts it. */
static int add_cut(const struct view_inputs *inputs, size_t index, struct tensor_set *set,
                   struct error *err)
{
    const struct model_tensor *source = inputs->chosen[index];
    const struct tensor *whole = &source->tensor;
    struct layout_share cut = {.held = true, .name = inputs->renaming.names[index]};
    struct shape shape = tensor_is_opaque(whole) ? (struct shape){0} : whole->shape;
    const struct tensor *weight;
    struct output_part part;

    if (inputs->layout && (inputs_weight_of(inputs, source, &set->arena, &weight, err) < 0 ||
                           layout_share(inputs->layout, (uint32_t)set->rank, cut.name, shape,
                                        weight, &set->arena, &cut, err) < 0))
        return -1;
    if (!cut.held)
        return 0;
    if (output_part_init(inputs->model, source, inputs->layout ? &cut.selection : NULL, set->rank,
                         &set->arena, &part, err) < 0)
        return -1;
    part.unsettled = source->differs && !inputs_settles(inputs, whole->name);
    return add_output(inputs, set, cut.name, &part, whole, err);
}

/* Adds what the source rank itself has of a tensor. */
static int add_own(const struct view_inputs *inputs, const struct model_tensor *source,
                   struct tensor_set *set, struct error *err)
{
    struct model_share *own = arena_alloc(&set->arena, 1, sizeof *own, err);
    struct output_part part = {.source = source};

    if (!own || model_share(inputs->model, source, (uint32_t)set->rank, &set->arena, own, err) < 0)
        return -1;
    if (!own->held)
        return 0;
    if (own->piece.file) {
        part.stored = &own->tensor;
        part.piece = own->piece;
        part.place = &own->selection;
    } else if (output_part_init(inputs->model, source, &own->selection, set->rank, &set->arena,
                                &part, err) < 0) {
        return -1;
    }
    part.unsettled = (own->ambiguous || (!own->piece.file && source->differs)) &&
                     !inputs_settles(inputs, source->tensor.name);
    return add_output(inputs, set, own->tensor.name, &part, &source->tensor, err);
}

/* For outputs that still have the names under which their file stored them. */
static int rename_outputs(const struct view_inputs *inputs, struct tensor_set *set,
                          struct error *err)
{
    const char **names = NULL;
    struct renaming renaming;

    if (!inputs->name_map)
        return 0;
    names = arena_alloc(&set->arena, set->count, sizeof *names, err);
    if (!names)
        return -1;
    for (size_t i = 0; i < set->count; i++)
        names[i] = set->outputs[i].tensor.name;
    if (inputs_rename(inputs, names, set->count, &set->arena, &renaming, err) < 0)
        return -1;
    for (size_t i = 0; i < set->count; i++)
        set->outputs[i].tensor.name = renaming.names[i];
    return 0;
}

int tensor_set_build(const struct view_inputs *inputs, int64_t rank, struct tensor_set *out,
                     struct error *err)
{
    const struct model *model = inputs->model;

    *out = (struct tensor_set){
        .rank = rank,
        .origin = model->identity,
        .metadata = model->metadata,
        .metadata_count = model->metadata_count,
    };
    if (inputs->request.engine)
        return engine_step(inputs, out, err);
    out->outputs = arena_alloc(&out->arena, inputs->chosen_count, sizeof *out->outputs, err);
    if (!out->outputs)
        return -1;
    for (size_t i = 0; i < inputs->chosen_count; i++) {
        if ((inputs->source_layout ? add_own(inputs, inputs->chosen[i], out, err)
                                   : add_cut(inputs, i, out, err)) < 0)
            return -1;
    }
    if (inputs->source_layout && rename_outputs(inputs, out, err) < 0)
        return -1;
    sort_outputs(out);
    return 0;
}

/* The writer marks Int4 tensors afresh, and PyTorch's offsets go by names that may have changed. */
static int keep_file_metadata(const struct view_inputs *inputs, struct tensor_set *set,
                              struct error *err)
{
    const struct file_record *record = set->record;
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
                       struct tensor_set *out, struct error *err)
{
    struct model_file *holder = NULL;

    *out = (struct tensor_set){.rank = RANK_NONE, .origin = file->digest};
    if (file_record_load(inputs->store->index, file->seq, &out->record, err) < 0 ||
        file_map_check_key(&out->record->map, inputs_origin(inputs, RANK_NONE).key, err) < 0)
        return -1;
    holder = arena_alloc(&out->arena, 1, sizeof *holder, err);
    out->outputs = arena_alloc(&out->arena, out->record->piece_count, sizeof *out->outputs, err);
    if (!holder || !out->outputs)
        return -1;
    *holder = (struct model_file){.path = file->path, .seq = file->seq, .map = out->record->map};
    for (size_t i = 0; i < out->record->piece_count; i++) {
        const struct piece *piece = &out->record->pieces[i];
        struct output_part part = {.stored = &piece->tensor, .piece = {holder, piece->location}};

        if (inputs_admits(inputs, piece->tensor.name) &&
            add_output(inputs, out, piece->tensor.name, &part, &piece->tensor, err) < 0)
            return -1;
    }
    if (rename_outputs(inputs, out, err) < 0)
        return -1;
    sort_outputs(out);
    return keep_file_metadata(inputs, out, err);
}

void tensor_set_release(struct tensor_set *set)
{
    arena_release(&set->arena);
    file_record_free(set->record);
    *set = (struct tensor_set){0};
}

const struct output *tensor_set_find(const struct tensor_set *set, const char *name)
{
    struct output wanted = {.tensor.name = name};

    return bsearch(&wanted, set->outputs, set->count, sizeof wanted, compare_outputs);
}
