/* Spells out a tensor's holding, which is all that mesh_place knows of it beside its pieces. */
#include "layouts/mesh.h"

static int add_list(struct buffer *key, const void *items, size_t count, size_t item_size,
                    struct error *err)
{
    if (buffer_append(key, &count, sizeof count, err) < 0)
        return -1;
    return count > 0 ? buffer_append(key, items, count * item_size, err) : 0;
}

static int add_dim(struct buffer *key, const struct dim_split *dim, struct error *err)
{
    const uint64_t words[] = {dim->share_count, dim->subshare_count, dim->uneven, dim->repeat,
                              dim->unit,        dim->pad_to,         dim->size,   dim->bands};
    const size_t axis = sizeof(struct mesh_axis), length = sizeof(uint64_t);

    if (buffer_append(key, words, sizeof words, err) < 0 ||
        add_list(key, dim->axes.axes, dim->axes.count, axis, err) < 0 ||
        add_list(key, dim->replica_axes.axes, dim->replica_axes.count, axis, err) < 0 ||
        add_list(key, dim->parts.values, dim->parts.count, length, err) < 0)
        return -1;
    return add_list(key, dim->manual.values, dim->manual.count, length, err);
}

static int add_stage(struct buffer *key, const struct stage_split *stage, struct error *err)
{
    const uint32_t words[] = {stage->stage, stage->cut.ndim};
    int rc = buffer_append(key, words, sizeof words, err);

    for (uint32_t i = 0; rc == 0 && i < stage->cut.ndim; i++)
        rc = add_dim(key, &stage->cut.dims[i], err);
    return rc;
}

static int add_holding(struct buffer *key, const struct holding *holding, struct error *err)
{
    const uint64_t words[] = {holding->count, holding->strays_are_copies, holding->saved_whole};
    int rc = buffer_append(key, words, sizeof words, err);

    for (size_t i = 0; rc == 0 && i < holding->count; i++)
        rc = add_stage(key, &holding->stages[i], err);
    if (rc < 0)
        return -1;
    return add_list(key, holding->recorded.dims, holding->recorded.ndim, sizeof(uint64_t), err);
}

int layout_place_key(const struct layout *layout, const char *name, struct shape lowest,
                     struct arena *arena, struct buffer *key, struct error *err)
{
    struct holding holding = {0};

    if (layout->ops->place != mesh_place)
        return 0;
    if (mesh_resolve_piece(layout, name, lowest, arena, &holding, err) < 0)
        return err->kind == ERROR_CONFLICT || err->kind == ERROR_IMPOSSIBLE ? 0 : -1;
    return add_holding(key, &holding, err);
}
