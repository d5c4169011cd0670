#include "checkpoint/plan/holders.h"

#include <string.h>

#include "base/checked.h"
#include "base/mem.h"
#include "checkpoint/plan/tensor_set.h"
#include "layouts/layout.h"

/* A larger table would cost more than it can save. */
enum { TABLE_BYTES_MAX = 256 << 20 };

/* A rank has what it uploaded, whatever the layout says. */
static void add_uploaders(const struct model *model, const struct model_tensor *tensor,
                          uint32_t *groups)
{
    for (const struct model_tensor *form = tensor; form; form = form->other) {
        for (size_t i = 0; i < form->slice_count; i++) {
            const struct model_slice *slice = &form->slices[i];

            for (size_t copy = 0; copy < slice->copy_count; copy++) {
                int64_t rank = model->files[form->files[slice->first_copy + copy]].rank;

                if (rank != RANK_NONE)
                    groups[rank] = 0;
            }
        }
    }
}

/* Leaves LAYOUT_NOT_HELD for the ranks that lack the tensor. */
static int find_groups(const struct view_inputs *inputs, const struct named_expr *chosen,
                       uint32_t *groups, struct arena *scratch, struct error *err)
{
    const struct model_tensor *source = leaf_first(chosen->expr)->source;
    const struct tensor *whole = inputs->map_rules ? &chosen->expr->type : &source->tensor;
    const struct tensor *weight = NULL;
    bool uncut = tensor_is_opaque(whole) || (inputs->source_layout && whole->dtype == DTYPE_STR);
    struct shape shape = uncut ? (struct shape){0} : whole->shape;
    uint32_t ranks = (uint32_t)inputs_rank_count(inputs);
    int rc;

    if (inputs->source_layout)
        rc = layout_replica_groups(inputs->model->layout, whole->name, shape, NULL, ranks, groups,
                                   err);
    else if (inputs_weight_of(inputs, chosen, scratch, &weight, err) < 0)
        return -1;
    else
        rc = layout_replica_groups(inputs->layout, chosen->name, shape, weight, ranks, groups, err);
    if (rc < 0 && err->kind == ERROR_NO_MEMORY)
        return -1;
    /* Planning the ranks will tell whether the cut that fails concerns any of them. */
    if (rc < 0)
        memset(groups, 0, ranks * sizeof *groups);
    else if (inputs->source_layout)
        add_uploaders(inputs->model, source, groups);
    return 0;
}

int holders_find(const struct view_inputs *inputs, struct arena *arena, struct holders *out,
                 struct error *err)
{
    const struct layout *layout = inputs->source_layout ? inputs->model->layout : inputs->layout;
    const struct tensor_set *chosen = inputs->chosen;
    uint64_t ranks = inputs_rank_count(inputs), pieces = 0;
    size_t row_size = div_ceil_u64(chosen->count, 8);

    if (!layout || layout_stage_count(layout) <= 1 || ranks * row_size > TABLE_BYTES_MAX) {
        *out = (struct holders){.pieces = ranks * chosen->count};
        return 0;
    }

    uint8_t *bits = arena_alloc(arena, ranks, row_size, err);
    uint32_t *groups = bits ? mem_alloc(ranks, sizeof *groups, err) : NULL;
    struct arena scratch = {0};
    int rc = groups ? 0 : -1;

    for (size_t i = 0; rc == 0 && i < chosen->count; i++) {
        arena_reset(&scratch);
        rc = find_groups(inputs, &chosen->tensors[i], groups, &scratch, err);
        for (size_t rank = 0; rc == 0 && rank < ranks; rank++) {
            if (groups[rank] == LAYOUT_NOT_HELD)
                continue;
            bits[rank * row_size + i / 8] |= (uint8_t)(1U << i % 8);
            pieces++;
        }
    }
    arena_release(&scratch);
    mem_free(groups);
    if (rc == 0)
        *out = (struct holders){bits, row_size, pieces};
    return rc;
}

bool holders_may_hold(const struct holders *holders, int64_t rank, size_t tensor)
{
    return !holders->bits ||
           holders->bits[(size_t)rank * holders->row_size + tensor / 8] >> tensor % 8 & 1;
}
