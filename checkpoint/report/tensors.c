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
static int choose(struct recipe *recipe, struct page page, struct error *err)
{
    if (recipe_load_model(recipe, err) < 0)
        return -1;
    if (recipe->spec.layout || !recipe_keeps_names(recipe))
        return recipe_choose(recipe, 0, SIZE_MAX, err);
    return recipe_choose(recipe, first_after(recipe->model, page.after), page.limit + 1, err);
}

static json_t *list_page(const struct share *share, struct page page)
{
    json_t *reply = json_object(), *tensors = json_array();
    size_t first = report_first_after(share, page.after), end = first;

    for (; end < share->count && end - first < page.limit; end++)
        json_push(&tensors, report_tensor(&share->outputs[end].tensor));
    json_put(&reply, "tensors", tensors);
    json_put(&reply, "next", report_next(share, end));
    return reply;
}

int report_tensors(struct version *version, const struct view_spec *spec, struct page page,
                   json_t **out, struct error *err)
{
    struct share share = {0};
    struct recipe recipe;
    int rc = -1;

    if (recipe_init(&recipe, version, spec, err) == 0 && choose(&recipe, page, err) == 0 &&
        share_build(&recipe, spec->rank, &share, err) == 0)
        rc = json_take(list_page(&share, page), out, err);
    share_release(&share);
    recipe_release(&recipe);
    return rc;
}
