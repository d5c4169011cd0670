#include "checkpoint/report/json.h"

#include <string.h>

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

json_t *report_tensor(const struct tensor *tensor)
{
    json_t *entry = json_object();

    json_put(&entry, "name", json_string(tensor->name));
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

size_t report_first_after(const struct tensor_set *set, const char *after)
{
    size_t first = 0;

    while (after && first < set->count && strcmp(set->outputs[first].tensor.name, after) <= 0)
        first++;
    return first;
}

json_t *report_next(const struct tensor_set *set, size_t end)
{
    return end < set->count ? json_string(set->outputs[end - 1].tensor.name) : json_null();
}
