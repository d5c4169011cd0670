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

static void sort_outputs(struct share *share)
{
    for (size_t i = 1; i < share->count; i++) {
        if (compare_outputs(&share->outputs[i - 1], &share->outputs[i]) > 0) {
            qsort(share->outputs, share->count, sizeof *share->outputs, compare_outputs);
            return;
        }
    }
}

/* `whole` decides the cast, so that a share of one element is cast like the others. */
static int add_output(const struct recipe *recipe, struct share *share, const char *name,
                      const struct output_part *part, const struct tensor *whole, struct error *err)
{
    enum dtype dtype = part->stored->dtype == whole->dtype
                           ? output_dtype(whole, recipe->spec.dtype)
                           : output_dtype(part->stored, recipe->spec.dtype);

    return output_init(name, part, dtype, &share->arena, &share->outputs[share->count++], err);
}

/* Adds the chosen tensor `index`, whole or as the target layout cuts it. */
static int add_cut(const struct recipe *recipe, size_t index, struct share *share,
                   struct error *err)
{
    const struct model_tensor *source = recipe->chosen[index];
    const struct tensor *whole = &source->tensor;
    struct layout_share cut = {.held = true, .name = recipe->renaming.names[index]};
    struct shape shape = tensor_is_opaque(whole) ? (struct shape){0} : whole->shape;
    struct output_part part;

    if (recipe->layout && layout_share(recipe->layout, (uint32_t)share->rank, cut.name, shape,
                                       &share->arena, &cut, err) < 0)
        return -1;
    if (!cut.held)
        return 0;
    if (output_part_init(recipe->model, source, recipe->layout ? &cut.selection : NULL, share->rank,
                         &share->arena, &part, err) < 0)
        return -1;
    part.unsettled = source->differs && !recipe_settles(recipe, whole->name);
    return add_output(recipe, share, cut.name, &part, whole, err);
}

/* Adds what the source rank itself has of a tensor. */
static int add_own(const struct recipe *recipe, const struct model_tensor *source,
                   struct share *share, struct error *err)
{
    struct model_share *own = arena_alloc(&share->arena, 1, sizeof *own, err);
    struct output_part part = {.source = source};

    if (!own ||
        model_share(recipe->model, source, (uint32_t)share->rank, &share->arena, own, err) < 0)
        return -1;
    if (!own->held)
        return 0;
    if (own->piece.file) {
        part.stored = &own->tensor;
        part.piece = own->piece;
        part.place = &own->selection;
    } else if (output_part_init(recipe->model, source, &own->selection, share->rank, &share->arena,
                                &part, err) < 0) {
        return -1;
    }
    part.unsettled = (own->ambiguous || (!own->piece.file && source->differs)) &&
                     !recipe_settles(recipe, source->tensor.name);
    return add_output(recipe, share, own->tensor.name, &part, &source->tensor, err);
}

/* For outputs that still have the names under which their file stored them. */
static int rename_outputs(const struct recipe *recipe, struct share *share, struct error *err)
{
    const char **names = NULL;
    struct renaming renaming;

    if (!recipe->name_map)
        return 0;
    names = arena_alloc(&share->arena, share->count, sizeof *names, err);
    if (!names)
        return -1;
    for (size_t i = 0; i < share->count; i++)
        names[i] = share->outputs[i].tensor.name;
    if (recipe_rename(recipe, names, share->count, &share->arena, &renaming, err) < 0)
        return -1;
    for (size_t i = 0; i < share->count; i++)
        share->outputs[i].tensor.name = renaming.names[i];
    return 0;
}

int share_build(const struct recipe *recipe, int64_t rank, struct share *out, struct error *err)
{
    const struct model *model = recipe->model;

    *out = (struct share){
        .rank = rank,
        .origin = model->identity,
        .metadata = model->metadata,
        .metadata_count = model->metadata_count,
    };
    if (recipe->spec.engine)
        return engine_share_fill(recipe, out, err);
    out->outputs = arena_alloc(&out->arena, recipe->chosen_count, sizeof *out->outputs, err);
    if (!out->outputs)
        return -1;
    for (size_t i = 0; i < recipe->chosen_count; i++) {
        if ((recipe->source_layout ? add_own(recipe, recipe->chosen[i], out, err)
                                   : add_cut(recipe, i, out, err)) < 0)
            return -1;
    }
    if (recipe->source_layout && rename_outputs(recipe, out, err) < 0)
        return -1;
    sort_outputs(out);
    return 0;
}

/* The writer marks Int4 tensors afresh, and PyTorch's offsets go by names that may have changed. */
static int keep_file_metadata(const struct recipe *recipe, struct share *share, struct error *err)
{
    const struct file_record *record = share->record;
    struct file_pair *kept = arena_alloc(&share->arena, record->metadata_count, sizeof *kept, err);
    bool names_change = recipe->name_map || share->count < record->piece_count;

    if (!kept)
        return -1;
    for (size_t i = 0; i < record->metadata_count; i++) {
        const struct file_pair *pair = &record->metadata[i];

        if (!names_change || (!text_starts_with(pair->key, "DCP_") &&
                              strcmp(pair->value, SAFETENSORS_INT4_MARK) != 0))
            kept[share->metadata_count++] = *pair;
    }
    share->metadata = kept;
    return 0;
}

int share_of_file(const struct recipe *recipe, const struct file_row *file, struct share *out,
                  struct error *err)
{
    struct model_file *holder = NULL;

    *out = (struct share){.rank = RANK_NONE, .origin = file->digest};
    if (file_record_load(recipe->store->index, file->seq, &out->record, err) < 0 ||
        file_map_check_key(&out->record->map, recipe_origin(recipe, RANK_NONE).key, err) < 0)
        return -1;
    holder = arena_alloc(&out->arena, 1, sizeof *holder, err);
    out->outputs = arena_alloc(&out->arena, out->record->piece_count, sizeof *out->outputs, err);
    if (!holder || !out->outputs)
        return -1;
    *holder = (struct model_file){.path = file->path, .seq = file->seq, .map = out->record->map};
    for (size_t i = 0; i < out->record->piece_count; i++) {
        const struct piece *piece = &out->record->pieces[i];
        struct output_part part = {.stored = &piece->tensor, .piece = {holder, piece->location}};

        if (recipe_admits(recipe, piece->tensor.name) &&
            add_output(recipe, out, piece->tensor.name, &part, &piece->tensor, err) < 0)
            return -1;
    }
    if (rename_outputs(recipe, out, err) < 0)
        return -1;
    sort_outputs(out);
    return keep_file_metadata(recipe, out, err);
}

void share_release(struct share *share)
{
    arena_release(&share->arena);
    file_record_free(share->record);
    *share = (struct share){0};
}

const struct output *share_find(const struct share *share, const char *name)
{
    struct output wanted = {.tensor.name = name};

    return bsearch(&wanted, share->outputs, share->count, sizeof wanted, compare_outputs);
}
