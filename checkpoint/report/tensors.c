#include <string.h>

#include "base/json.h"
#include "checkpoint/report/json.h"
#include "checkpoint/report/report.h"

/* The first stored name that sorts after `after`. */
static size_t first_after(const struct model *model, const char *after)
{
    size_t low = 0, high = model->tensor_count;

    while (after && low < high) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(model->tensors[middle].tensor.name, after) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* A page of the whole model costs its own length. Any other view is built in full. */
static int choose(struct view_inputs *inputs, struct page page, struct error *err)
{
    if (inputs_load_model(inputs, err) < 0)
        return -1;
    if (inputs->request.layout || !inputs_keeps_names(inputs))
        return inputs_choose(inputs, 0, SIZE_MAX, err);
    return inputs_choose(inputs, first_after(inputs->model, page.after), page.limit + 1, err);
}

static json_t *list_page(const struct tensor_set *set, struct page page)
{
    json_t *reply = json_object(), *tensors = json_array();
    size_t first = report_first_after(set, page.after), end = first;

    for (; end < set->count && end - first < page.limit; end++)
        json_push(&tensors, report_tensor(&set->outputs[end].tensor));
    json_put(&reply, "tensors", tensors);
    json_put(&reply, "next", report_next(set, end));
    return reply;
}

int report_tensors(struct version *version, const struct view_request *request, struct page page,
                   json_t **out, struct error *err)
{
    struct tensor_set set = {0};
    struct view_inputs inputs;
    int rc = -1;

    if (inputs_init(&inputs, version, request, err) == 0 && choose(&inputs, page, err) == 0 &&
        tensor_set_build(&inputs, request->rank, &set, err) == 0)
        rc = json_take(list_page(&set, page), out, err);
    tensor_set_release(&set);
    inputs_release(&inputs);
    return rc;
}
