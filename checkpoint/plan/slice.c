/* The step of slice=. */
#include <string.h>

#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/plan/steps.h"

/* Reads one bound, if there is one. A bound outside the dimension becomes UINT64_MAX. */
static bool take_bound(const char **text, uint64_t length, uint64_t *out)
{
    const char *start = *text + strspn(*text, " ");
    bool negative = *start == '-';
    size_t digits = strspn(start + negative, "0123456789");
    uint64_t value = 0;

    *text = start;
    if (digits == 0)
        return false;
    *text = start + negative + digits;
    *text += strspn(*text, " ");
    if (!text_parse_u64(start + negative, digits, &value) || value > length)
        *out = UINT64_MAX;
    else
        *out = negative && value > 0 ? length - value : value;
    return true;
}

static int take_entry(const char **text, uint64_t length, struct interval *out, bool *is_index,
                      struct error *err)
{
    *out = (struct interval){0, length};

    bool has_start = take_bound(text, length, &out->start);

    *is_index = **text != ':';
    if (*is_index) {
        out->end = out->start + 1;
    } else {
        ++*text;
        take_bound(text, length, &out->end);
    }
    if ((*is_index && !has_start) || (**text != ',' && **text != '\0'))
        return error_set(err, ERROR_BAD_REQUEST,
                         "write START:END or an index for each dimension, with no step, as in "
                         "0:4,:,8:");
    if (out->start > out->end || out->end > length)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "the bounds must be in order and inside a dimension of %lu", length);
    return 0;
}

static int parse(const char *text, struct shape whole, uint64_t *offsets, uint64_t *lengths,
                 uint64_t *kept, uint32_t *kept_count, struct error *err)
{
    bool more = true;

    for (uint32_t dim = 0; dim < whole.ndim; dim++) {
        struct interval range = {0, whole.dims[dim]};
        bool is_index = false;

        if (more) {
            if (take_entry(&text, whole.dims[dim], &range, &is_index, err) < 0)
                return -1;
            more = *text++ == ',';
        }
        offsets[dim] = range.start;
        lengths[dim] = range.end - range.start;
        if (!is_index)
            kept[(*kept_count)++] = lengths[dim];
    }
    return more ? error_set(err, ERROR_IMPOSSIBLE, "it has more entries than there are dimensions")
                : 0;
}

int step_slice_tensor(struct tensor_set *set, const char *text, struct named_expr *tensor,
                      struct error *err)
{
    uint64_t offsets[LIMIT_DIMS], lengths[LIMIT_DIMS], kept[LIMIT_DIMS];
    struct shape whole = tensor->expr->type.shape;
    char described[SHAPE_TEXT_SIZE];
    const struct expr *sliced = NULL;
    uint32_t kept_count = 0;
    struct selection box;

    /* The result lacks the dimensions that were given a single index. */
    if (parse(text, whole, offsets, lengths, kept, &kept_count, err) == 0 &&
        selection_box(offsets, (struct shape){whole.ndim, lengths}, &set->arena, &box, err) == 0)
        sliced = expr_reshape(expr_select(tensor->expr, box, &set->arena, err),
                              (struct shape){kept_count, kept}, &set->arena, err);
    if (!sliced)
        error_prefix(err, "slice=%.200s of shape %s", text, shape_text(whole, described));
    return step_replace(tensor, sliced, err);
}

static int slice_one(const struct view_inputs *inputs, struct tensor_set *set,
                     struct named_expr *tensor, struct error *err)
{
    return step_slice_tensor(set, inputs->request.slice, tensor, err);
}

int step_slice(const struct view_inputs *inputs, struct tensor_set *set, struct error *err)
{
    return inputs->request.slice ? step_each(inputs, set, slice_one, err) : 0;
}
