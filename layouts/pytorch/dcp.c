#include "layouts/pytorch/dcp.h"

#include "base/json.h"
#include "layouts/box_layout.h"

int dcp_layout_new(struct layout **out, struct error *err)
{
    return box_layout_new(LAYOUT_DCP, out, err);
}

static int add_tensor(struct layout *layout, uint32_t rank, const json_t *info,
                      const struct tensor *piece, struct error *err)
{
    const json_t *list = json_object_get(json_object_get(info, piece->name), "saved_offsets");
    bool sound = json_is_array(list) && json_array_size(list) == piece->shape.ndim;
    uint64_t offsets[LIMIT_DIMS];
    struct box_layout_tensor *tensor;
    const uint64_t *box;

    for (uint32_t dim = 0; sound && dim < piece->shape.ndim; dim++)
        sound = json_get_u64(json_array_get(list, dim), &offsets[dim]);
    if (!sound)
        return error_set(err, ERROR_BAD_FORMAT,
                         "it needs \"saved_offsets\" with a whole number for each dimension");
    if (box_layout_tensor(layout, piece->name, piece->shape, &tensor, err) < 0)
        return -1;
    box = box_layout_box(layout, tensor, offsets, piece->shape.dims, err);
    return box ? box_layout_hold(layout, tensor, rank, box, err) : -1;
}

int dcp_layout_add(struct layout *layout, uint32_t rank, struct bytes info,
                   const struct tensor *tensors, size_t count, struct error *err)
{
    json_t *document = NULL;
    int rc = json_parse(info, &document, err);

    for (size_t i = 0; rc == 0 && i < count; i++)
        if (add_tensor(layout, rank, document, &tensors[i], err) < 0)
            rc = error_wrap(err, "tensor '%.300s'", tensors[i].name);
    json_decref(document);
    /* A rank counts even if its file is empty. */
    if (rank < LIMIT_RANKS && rank >= layout->stage_size)
        layout->stage_size = rank + 1;
    return rc < 0 ? error_wrap(err, DCP_METADATA_KEY) : 0;
}

int dcp_rewrite(struct bytes info, const struct tensor_changes *changes, struct buffer *out,
                struct error *err)
{
    json_t *document = NULL, *entry = NULL;
    const char *name = NULL;

    if (json_parse(info, &document, err) < 0)
        return error_wrap(err, DCP_METADATA_KEY);
    json_t *changed = json_object();

    json_object_foreach (document, name, entry) {
        const char *new_name = tensor_changes_of(changes, name).name;

        if (new_name)
            json_put(&changed, new_name, json_incref(entry));
    }
    int rc = json_equal(changed, document) ? buffer_append(out, info.data, info.size, err)
                                           : json_append(out, changed, err);

    json_decref(changed);
    json_decref(document);
    return rc;
}
