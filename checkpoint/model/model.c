#include "checkpoint/model/model.h"

#include <assert.h>
#include <string.h>

#include "base/mem.h"
#include "checkpoint/model/private.h"
#include "layouts/source.h"

const struct model *model_retain(const struct model *model)
{
    cached_retain(&model->own->cached);
    return model;
}

void model_close(const struct model *model)
{
    if (model)
        cached_release(&model->own->cached);
}

void model_destroy(struct cached *cached)
{
    struct model_private *own = CACHED_OWNER(cached, struct model_private, cached);

    layout_free(own->layout);
    arena_release(&own->arena);
    mem_free(own);
}

static int compare_with_name(const void *name, const void *tensor)
{
    return strcmp(name, ((const struct model_tensor *)tensor)->tensor.name);
}

const struct model_tensor *model_find(const struct model *model, const char *name)
{
    return bsearch(name, model->tensors, model->tensor_count, sizeof *model->tensors,
                   compare_with_name);
}

static bool has_tensor(const void *model, const char *name, size_t size)
{
    char text[ROLE_NAME_SIZE];

    if (size >= sizeof text)
        return false;
    memcpy(text, name, size);
    text[size] = '\0';
    return model_find(model, text) != NULL;
}

struct role_lookup model_role_lookup(const struct model *model)
{
    return (struct role_lookup){has_tensor, model};
}

const struct model_tensor *model_weight_of(const struct model *model,
                                           const struct model_tensor *tensor)
{
    const char *name = tensor->tensor.name;
    char text[ROLE_NAME_SIZE];
    const char *weight = role_weight_name(role_of(name, model_role_lookup(model)), name, text);

    return weight ? model_find(model, weight) : NULL;
}

int model_check_key(const struct model *model, struct bytes key, struct error *err)
{
    for (size_t i = 0; i < model->file_count; i++) {
        if (file_map_check_key(&model->files[i].map, key, err) < 0)
            return error_wrap(err, "%s", model->files[i].path);
    }
    return 0;
}

struct model_piece model_copy_piece(const struct model_file *files,
                                    const struct model_tensor *tensor, uint32_t copy)
{
    return (struct model_piece){&files[tensor->files[copy]], tensor->locations[copy],
                                tensor->strides ? tensor->strides[copy] : NULL};
}

struct held_copy {
    const struct model_tensor *form;
    uint32_t slice, copy;
};

/* Finds the rank's own copy among those that `form` lists. */
static bool find_in_form(const struct model *model, const struct model_tensor *form, int64_t rank,
                         struct held_copy *out)
{
    const struct model_placement *cut = form->placement;
    /* The one rank of a described model holds whole tensors, not their pieces. */
    size_t low = 0, high = rank == RANK_NONE || model->described ? 0 : cut->copy_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        int64_t found = model->files[cut->files[cut->holder_copies[middle]]].rank;

        if (found == rank) {
            *out = (struct held_copy){form, cut->holder_slices[middle], cut->holder_copies[middle]};
            return true;
        }
        if (found != RANK_NONE && found < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return false;
}

static bool find_own(const struct model *model, const struct model_tensor *tensor, int64_t rank,
                     struct held_copy *out)
{
    for (const struct model_tensor *form = tensor; form; form = form->other) {
        if (find_in_form(model, form, rank, out))
            return true;
    }
    return false;
}

static bool find_replica(const struct model_tensor *tensor, struct selection selection,
                         struct held_copy *out)
{
    for (const struct model_tensor *form = tensor; form; form = form->other) {
        for (uint32_t i = 0; i < form->slice_count; i++) {
            if (selection_equal(form->slices[i].selection, selection)) {
                *out = (struct held_copy){form, i, form->slices[i].first_copy};
                return true;
            }
        }
    }
    return false;
}

struct model_piece model_slice_piece(const struct model *model, const struct model_tensor *tensor,
                                     size_t slice, int64_t rank)
{
    struct held_copy own;

    assert(slice < tensor->slice_count);
    if (!tensor->differs && !tensor->strides && find_in_form(model, tensor, rank, &own) &&
        own.slice == slice)
        return model_copy_piece(model->files, tensor, own.copy);
    return model_copy_piece(model->files, tensor, tensor->slices[slice].first_copy);
}

static bool holds_the_value(const struct held_copy *holding)
{
    const struct tensor *tensor = &holding->form->tensor;

    return tensor->dtype == DTYPE_STR ||
           selection_is_whole(holding->form->slices[holding->slice].selection, tensor->shape);
}

struct model_piece model_value(const struct model *model, const struct model_tensor *tensor,
                               int64_t rank, struct tensor *stored)
{
    struct held_copy holding;

    if (rank == RANK_NONE || tensor->differs ||
        !find_own(model, tensor, rank % model->rank_count, &holding) ||
        !holds_the_value(&holding)) {
        /* An uneven cut of one element leaves empty slices. With padding, the element is first. */
        holding = (struct held_copy){tensor, 0, 0};
        for (uint32_t i = 0; i < tensor->slice_count; i++) {
            struct selection selection = tensor->slices[i].selection;

            if (selection_intersects(selection, selection, tensor->placement->whole))
                holding.copy = tensor->slices[i].first_copy;
        }
    }
    *stored = holding.form->tensor;
    return model_copy_piece(model->files, holding.form, holding.copy);
}

/* Describes the dense piece that holds `selection` of a tensor. */
static int describe_share(const struct tensor *whole, struct selection selection,
                          struct arena *arena, struct tensor *out, struct error *err)
{
    enum dtype width = whole->flags & TENSOR_WIDE_BF16 ? DTYPE_F32 : whole->dtype;

    *out = *whole;
    if (whole->dtype == DTYPE_STR || tensor_is_opaque(whole))
        return 0;
    if (selection_shape(selection, arena, &out->shape, err) < 0)
        return -1;
    if (!shape_bytes(out->shape, width, &out->bytes))
        return error_set(err, ERROR_IMPOSSIBLE, "the layout cuts tensor '%s' inside a byte",
                         whole->name);
    return 0;
}

/* What the layout gives a rank that uploaded no copy. */
static int expected_share(const struct model *model, const struct model_tensor *tensor,
                          uint32_t rank, struct arena *arena, struct layout_share *out,
                          struct error *err)
{
    bool uncut = tensor->tensor.dtype == DTYPE_STR || tensor_is_opaque(&tensor->tensor);

    if (layout_share(model->layout, rank, tensor->tensor.name,
                     uncut ? (struct shape){0} : tensor->tensor.shape, NULL, arena, out, err) < 0)
        return -1;
    if (uncut)
        out->selection = tensor->slices[0].selection;
    return 0;
}

int model_share(const struct model *model, const struct model_tensor *tensor, uint32_t rank,
                struct arena *arena, struct model_share *out, struct error *err)
{
    struct model_share share = {.held = true};
    struct layout_share expected = {.name = tensor->tensor.name};
    struct held_copy holding = {.form = tensor};
    bool own = find_own(model, tensor, rank, &holding), stored = own;

    if ((!own || layout_renames(model->layout)) &&
        expected_share(model, tensor, rank, arena, &expected, err) < 0)
        return -1;
    if (!own && !expected.held) {
        *out = (struct model_share){0};
        return 0;
    }
    if (!own) {
        stored = find_replica(tensor, expected.selection, &holding);
        share.ambiguous =
            stored ? holding.form->slice_differs && holding.form->slice_differs[holding.slice]
                   : tensor->differs;
    }
    share.selection = stored ? holding.form->slices[holding.slice].selection : expected.selection;
    if (stored)
        share.piece = model_copy_piece(model->files, holding.form, holding.copy);
    if (describe_share(&holding.form->tensor, share.selection, arena, &share.tensor, err) < 0)
        return -1;
    if (expected.held)
        share.tensor.name = expected.name;
    *out = share;
    return 0;
}
