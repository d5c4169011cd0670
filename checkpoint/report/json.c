#include "checkpoint/report/json.h"

#include <stdlib.h>

#include "base/json.h"

json_t *report_shape(struct shape shape)
{
    json_t *dims = json_array();

    for (uint32_t dim = 0; dim < shape.ndim; dim++)
        json_push(&dims, json_integer((json_int_t)shape.dims[dim]));
    return dims;
}

json_t *report_selection(struct selection selection)
{
    json_t *axes = json_array();

    for (uint32_t dim = 0; dim < selection.ndim; dim++) {
        json_t *axis = json_array();

        for (size_t i = 0; i < selection.axes[dim].count; i++) {
            const struct interval *interval = &selection.axes[dim].intervals[i];
            const uint64_t bounds[] = {interval->start, interval->end};

            json_push(&axis, report_shape((struct shape){2, bounds}));
        }
        json_push(&axes, axis);
    }
    return axes;
}

static const char *kind_of(const struct tensor *tensor)
{
    if (tensor->flags & TENSOR_MAP)
        return "map";
    if (tensor->flags & TENSOR_RANDOM_OP)
        return "random_op";
    return tensor->flags & TENSOR_INT4 ? "int4" : NULL;
}

json_t *report_tensor(const struct named_expr *named)
{
    const struct tensor *tensor = &named->expr->type;
    json_t *entry = json_object();

    json_put(&entry, "name", json_string(named->name));
    json_put(&entry, "dtype", json_string(dtype_name(tensor->dtype)));
    json_put(&entry, "shape", report_shape(tensor->shape));
    json_put(&entry, "bytes", json_integer((json_int_t)tensor->bytes));
    if (kind_of(tensor))
        json_put(&entry, "kind", json_string(kind_of(tensor)));
    return entry;
}

json_t *report_names(const char *const *names, size_t count)
{
    json_t *list = json_array();

    for (size_t i = 0; i < count; i++)
        json_push(&list, json_string(names[i]));
    return list;
}

json_t *report_next(const struct tensor_set *set, size_t end)
{
    return end < set->count ? json_string(set->tensors[end - 1].name) : json_null();
}

const struct model_tensor *report_source(const struct named_expr *chosen)
{
    return leaf_first(chosen->expr)->source;
}

static int compare_sources(const void *left, const void *right)
{
    const struct model_tensor *a = report_source(left), *b = report_source(right);

    return (a > b) - (a < b);
}

int report_chosen(struct view_inputs *inputs, struct report_chosen *out, struct error *err)
{
    size_t count = inputs->chosen->count;
    struct named_expr *tensors =
        arena_copy(&inputs->arena, inputs->chosen->tensors, count * sizeof *tensors, err);

    if (!tensors)
        return -1;
    if (inputs->name_map_document)
        qsort(tensors, count, sizeof *tensors, compare_sources);
    *out = (struct report_chosen){tensors, count};
    return 0;
}

const struct selection *report_selection_of(struct expr_part part)
{
    return part.selection ? part.selection : ((const struct leaf *)part.leaf)->place;
}
