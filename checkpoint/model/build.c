#include "checkpoint/model/build.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/mem.h"
#include "checkpoint/model/described.h"
#include "checkpoint/model/unmerged.h"
#include "layouts/source.h"

static int check_ranks_fit(const struct model_builder *builder, struct error *err)
{
    uint32_t ranks = layout_rank_count(builder->layout);

    for (size_t i = 0; i < builder->file_count; i++) {
        if (builder->files[i].rank >= ranks)
            return error_set_code(err, CODE_LAYOUT_MISMATCH,
                                  "%s is rank %" PRId64 "'s, but the layout has only %" PRIu32
                                  " ranks; name the job's own layout, with every stage, or leave "
                                  "the file out with files=GLOB",
                                  builder->files[i].path, builder->files[i].rank, ranks);
    }
    return 0;
}

static int take_files(const struct model_builder *builder, struct model_private *own,
                      struct error *err)
{
    struct model *model = &own->model;
    struct file_pair *metadata =
        arena_alloc(&own->arena, builder->metadata_count, sizeof *metadata, err);

    model->files =
        arena_copy(&own->arena, builder->files, builder->file_count * sizeof *builder->files, err);
    if (!metadata || !model->files)
        return -1;
    model->file_count = builder->file_count;
    for (size_t i = 0; i < builder->metadata_count; i++) {
        if (!builder->metadata[i].disputed)
            metadata[model->metadata_count++] = builder->metadata[i].pair;
    }
    model->metadata = metadata;
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct builder_tensor *)a)->name,
                  ((const struct builder_tensor *)b)->name);
}

/* Versions store sums of this, so it must never change. */
static uint64_t fingerprint_of(const struct model_tensor *tensor)
{
    const struct shape *shape = &tensor->tensor.shape;
    uint64_t words[] = {
        checksum_of(tensor->tensor.name, strlen(tensor->tensor.name)),
        shape->ndim ? checksum_of(shape->dims, shape->ndim * sizeof *shape->dims) : 0,
        tensor->placement->fingerprint,
    };

    return checksum_of(words, sizeof words);
}

static int place_tensors(struct model_builder *builder, const struct model_options *options,
                         struct model_private *own, struct model_findings *findings,
                         struct error *err)
{
    struct model_tensor *tensors =
        arena_alloc(&own->arena, builder->tensor_count, sizeof *tensors, err);
    struct placer placer = {
        .builder = builder,
        .options = options,
        .home = &own->arena,
        .placements = {.home = &own->arena},
        .findings = findings,
    };
    int rc = -1;

    if (!tensors)
        return -1;
    piece_bytes_init(&placer.bytes, options->store, options->key);
    if (builder->tensor_count > 0)
        qsort(builder->tensors, builder->tensor_count, sizeof *builder->tensors, compare_names);
    for (size_t i = 0; i < builder->tensor_count; i++) {
        if ((builder->description ? described_place : place_tensor)(&placer, &builder->tensors[i],
                                                                    &tensors[i], err) < 0)
            goto out;
        findings->fingerprint += fingerprint_of(&tensors[i]);
        /* The model grows into the room that the builder gives up. */
        mem_free(builder->tensors[i].pieces);
        builder->tensors[i].pieces = NULL;
    }
    own->model.tensors = tensors;
    own->model.tensor_count = builder->tensor_count;
    own->model.needs_key = findings->unread.count > 0;
    own->unsplit = findings->unsplit.names[0];
    rc = unmerged_mark(&own->model, tensors, options, &findings->unmerged, err);
out:
    piece_bytes_release(&placer.bytes);
    table_release(&placer.constants);
    arena_release(&placer.constant_keys);
    known_cuts_release(&placer.known);
    placement_table_release(&placer.placements);
    arena_release(&placer.scratch);
    return rc;
}

static int list_missing(const struct layout *layout, struct model_private *own, bool allowed,
                        struct error *err)
{
    struct model *model = &own->model;
    char text[ERROR_MESSAGE_SIZE / 2];
    const char **missing = NULL;
    struct name_sample sample = {0};
    size_t capacity = 0;

    for (size_t i = 0; i < layout_tensor_count(layout); i++) {
        const char *name = layout_tensor_name(layout, i);

        if (layout_tensor_is_optional(layout, i) || model_find(model, name))
            continue;
        if (arena_reserve(&own->arena, &missing, &capacity, sample.count + 1, sizeof name, err) < 0)
            return -1;
        missing[sample.count] = name;
        name_sample_add(&sample, name);
    }
    if (sample.count > 0 && !allowed)
        return error_set_code(err, CODE_MISSING_TENSORS,
                              "the layout names tensors that no file has: %s; upload them, or say "
                              "allow_missing=tensors if the job did not save them",
                              name_sample_text(&sample, text, sizeof text));
    model->missing = missing;
    model->missing_count = sample.count;
    return 0;
}

int model_build(struct model_builder *builder, const struct model_options *options,
                const struct model **out, struct model_findings *findings, struct error *err)
{
    struct model_private *own;

    *findings = (struct model_findings){0};
    if (check_ranks_fit(builder, err) < 0)
        return -1;
    own = mem_alloc(1, sizeof *own, err);
    if (!own)
        return -1;
    cached_init(&own->cached, model_destroy);
    own->arena = builder->kept;
    builder->kept = (struct arena){0};
    own->model.own = own;
    own->model.described = builder->description != NULL;
    own->model.identity = options->identity;
    own->model.rank_count = layout_rank_count(builder->layout);
    if (take_files(builder, own, err) < 0 ||
        place_tensors(builder, options, own, findings, err) < 0 ||
        list_missing(builder->layout, own, options->allow_missing_tensors, err) < 0) {
        model_close(&own->model);
        return -1;
    }
    own->model.layout = own->layout = builder->layout;
    builder->layout = NULL;
    own->cached.bytes = own->arena.bytes + layout_memory(own->layout);
    *out = &own->model;
    return 0;
}

struct digest model_identity(const char *version_id, const char *name, const struct digest *layout)
{
    struct hasher hasher;

    hasher_init(&hasher);
    hasher_add_text(&hasher, version_id);
    if (name) {
        hasher_add_text(&hasher, name);
        hasher_add_u64(&hasher, layout != NULL);
    }
    if (layout)
        hasher_add(&hasher, layout->bytes, sizeof layout->bytes);
    return hasher_finish(&hasher);
}
