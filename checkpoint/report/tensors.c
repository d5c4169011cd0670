#include "base/json.h"
#include "checkpoint/report/json.h"
#include "checkpoint/report/report.h"

static json_t *list_page(const struct tensor_set *set, struct page page)
{
    json_t *reply = json_object(), *tensors = json_array();
    size_t first = tensor_set_first_after(set, page.after), end = first;

    for (; end < set->count && end - first < page.limit; end++)
        json_push(&tensors, report_tensor(&set->tensors[end]));
    json_put(&reply, "tensors", tensors);
    json_put(&reply, "next", report_next(set, end));
    return reply;
}

int report_tensors(struct version *version, const struct view_request *request, struct page page,
                   json_t **out, struct error *err)
{
    const struct tensor_set *set = NULL;
    struct view_inputs inputs;
    int rc = -1;

    if (inputs_init(&inputs, version, request, err) == 0 && inputs_load_model(&inputs, err) == 0 &&
        inputs_choose(&inputs, err) == 0 && tensor_set_open(&inputs, request->rank, &set, err) == 0)
        rc = json_take(list_page(set, page), out, err);
    tensor_set_close(set);
    inputs_release(&inputs);
    return rc;
}
