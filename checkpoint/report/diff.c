#include <string.h>

#include "base/account.h"
#include "base/checked.h"
#include "base/json.h"
#include "checkpoint/plan/byte_plan.h"
#include "checkpoint/plan/compare.h"
#include "checkpoint/report/json.h"
#include "checkpoint/report/report.h"
#include "checkpoint/report/summary.h"
#include "reshard/stats.h"

struct diff {
    json_t *added, *removed, *changed;
    json_int_t unchanged;
    json_t *changes;
};

enum { BLOCK_SIZE = 2048 * STATS_UNIT };

/* Reads one of the two tensors that are compared. A zeroed one is safe to release. */
struct diff_side {
    struct named_expr tensor;
    struct byte_plan plan;
    struct byte_plan_reader reader;
    struct arena arena;
    struct budget *budget;
    uint8_t *block;
};

static int side_open(struct diff_side *side, const struct view_inputs *inputs,
                     const struct named_expr *tensor, struct error *err)
{
    side->tensor.name = tensor->name;
    side->tensor.expr = leaf_choose_copy(tensor->expr, RANK_NONE, &side->arena, err);
    side->budget = inputs->store->budget;
    byte_plan_reader_init(&side->reader, &side->plan, inputs, RANK_NONE);
    if (!side->tensor.expr ||
        byte_plan_add_tensor(&side->plan, &side->tensor, 0, side->tensor.expr->type.bytes, err) < 0)
        return -1;
    side->block = account_take(side->budget, BLOCK_SIZE, err);
    return side->block ? 0 : -1;
}

static void side_release(struct diff_side *side)
{
    if (side->block)
        budget_return(side->budget, side->block, BLOCK_SIZE);
    byte_plan_reader_release(&side->reader);
    byte_plan_release(&side->plan);
    arena_release(&side->arena);
}

static int measure(struct diff_side *a, struct diff_side *b, bool weight, json_t **changes,
                   struct error *err)
{
    const struct tensor *type = &a->tensor.expr->type, *other = &b->tensor.expr->type;
    struct stats stats = {0};
    uint64_t elements = 0;

    if (!compare_types(type, other) || type->dtype == DTYPE_STR || tensor_is_opaque(type))
        return 0;
    for (uint64_t offset = 0; offset < type->bytes; offset += BLOCK_SIZE) {
        size_t size = min_u64(type->bytes - offset, BLOCK_SIZE);

        if (account_check(err) < 0 ||
            byte_plan_read(&a->reader, offset, a->block, size, type->bytes, err) < 0 ||
            byte_plan_read(&b->reader, offset, b->block, size, type->bytes, err) < 0)
            return -1;
        elements += stats_add_difference(&stats, type, a->block, b->block, size);
    }
    json_push(changes, json_pack("{s:s, s:I, s:f, s:f, s:b}", "name", a->tensor.name, "elements",
                                 (json_int_t)elements, "max_abs", stats_max_abs(&stats), "norm",
                                 stats_norm(&stats), "weight", weight));
    return 0;
}

static int add_changed(const struct view_inputs *ours, const struct named_expr *a,
                       const struct view_inputs *theirs, const struct named_expr *b,
                       struct diff *diff, struct error *err)
{
    struct diff_side first = {0}, second = {0};
    bool weight = summary_is_weight(ours->model, &report_source(a)->tensor);
    bool failed = ours->request.stats &&
                  (side_open(&first, ours, a, err) < 0 || side_open(&second, theirs, b, err) < 0 ||
                   measure(&first, &second, weight, &diff->changes, err) < 0);

    json_push(&diff->changed, json_string(a->name));
    side_release(&first);
    side_release(&second);
    return failed ? -1 : 0;
}

static int walk(const struct view_inputs *ours, const struct view_inputs *theirs, struct diff *diff,
                struct error *err)
{
    const struct tensor_set *a = ours->chosen, *b = theirs->chosen;
    size_t i = 0, j = 0;

    while (i < a->count || j < b->count) {
        int order = i == a->count   ? 1
                    : j == b->count ? -1
                                    : strcmp(a->tensors[i].name, b->tensors[j].name);
        bool same = false;

        if (order < 0)
            json_push(&diff->added, json_string(a->tensors[i].name));
        else if (order > 0)
            json_push(&diff->removed, json_string(b->tensors[j].name));
        else if (compare_tensors(ours, report_source(&a->tensors[i]), theirs,
                                 report_source(&b->tensors[j]), &same, err) < 0 ||
                 (!same &&
                  add_changed(ours, &a->tensors[i], theirs, &b->tensors[j], diff, err) < 0))
            return -1;
        diff->unchanged += same;
        i += order <= 0;
        j += order >= 0;
    }
    return 0;
}

static int describe(const struct view_inputs *ours, const struct view_inputs *theirs, json_t **out,
                    struct error *err)
{
    struct diff diff = {json_array(), json_array(), json_array(), 0,
                        ours->request.stats ? json_array() : NULL};
    int rc = walk(ours, theirs, &diff, err);
    json_t *reply = json_object();

    json_put(&reply, "added", diff.added);
    json_put(&reply, "removed", diff.removed);
    json_put(&reply, "changed", diff.changed);
    json_put(&reply, "unchanged", json_integer(diff.unchanged));
    if (ours->request.stats)
        json_put(&reply, "changes", diff.changes);
    if (rc == 0)
        return json_take(reply, out, err);
    json_decref(reply);
    return -1;
}

/* model= and from= describe the version in the path. The other takes the first if it has a model of
 * that name, and the second only if it cannot be read without. */
static int load_theirs(struct view_inputs *theirs, struct error *err)
{
    struct view_request *request = &theirs->request;

    if (inputs_load_contents(theirs, err) < 0)
        return -1;
    if (request->model && !contents_find_model(theirs->contents, request->model))
        request->model = NULL;
    if (model_open_with_key(theirs->version, request->model, NULL, inputs_key(theirs),
                            &theirs->model, err) < 0 &&
        (!request->from || err->code != CODE_LOOKS_UNSPLIT))
        return -1;
    return inputs_load_model(theirs, err);
}

int report_diff(struct version *version, const struct view_request *request, json_t **out,
                struct error *err)
{
    struct view_inputs ours = {0}, theirs = {0};
    struct version *other = NULL;
    int rc = -1;

    if (inputs_init(&ours, version, request, err) < 0 || inputs_load_model(&ours, err) < 0)
        goto out;
    if (version_open(version->store, request->other.run, request->other.reference, NULL, &other,
                     err) < 0 ||
        inputs_init(&theirs, other, request, err) < 0 || load_theirs(&theirs, err) < 0) {
        error_prefix(err, "against=");
        goto out;
    }
    /* Even where digests would do, the answer tells of the values. */
    if (model_check_key(ours.model, inputs_key(&ours), err) < 0 ||
        model_check_key(theirs.model, inputs_key(&theirs), err) < 0)
        goto out;
    if (inputs_choose(&ours, err) == 0 && inputs_choose(&theirs, err) == 0)
        rc = describe(&ours, &theirs, out, err);
out:
    inputs_release(&ours);
    inputs_release(&theirs);
    version_close(other);
    return rc;
}
