#include "checkpoint/report/summary.h"

#include "base/checked.h"
#include "base/glob.h"
#include "base/json.h"
#include "checkpoint/report/model_stats.h"

/* A score that a training loop saved beside the weights would swamp their size of change. A model
 * may have a buffer of such a name, so views still take it for a weight. */
static bool is_score(const struct tensor *tensor)
{
    static const char *const names[] = {
        "*_loss", "losses.*", "*_losses.*", "acc",        "*_acc",       "*_acc1",
        "*_acc5", "accuracy", "*_accuracy", "best_score", "*_ppl",       "metrics.*",
        "acc1",   "acc5",     "*_prec1",    "*_f1",       "best_metric",
    };

    return tensor_is_value(tensor) && glob_match_any(names, COUNT_OF(names), tensor->name);
}

bool summary_is_weight(const struct model *model, const struct tensor *tensor)
{
    return tensor->dtype != DTYPE_STR && !tensor_is_opaque(tensor) && !is_score(tensor) &&
           role_of_tensor(tensor, model_role_lookup(model)).kind == ROLE_WEIGHT;
}

static json_t *describe(const struct model *model)
{
    uint64_t by_dtype[DTYPE_COUNT] = {0}, parameters = 0, state_bytes = 0;
    json_t *dtypes = json_object();
    bool differ = false;

    for (size_t i = 0; i < model->tensor_count; i++) {
        const struct tensor *tensor = &model->tensors[i].tensor;
        uint64_t elements = 0;

        if (summary_is_weight(model, tensor))
            shape_elements(tensor->shape, &elements);
        else if (role_is_state(role_of_tensor(tensor, model_role_lookup(model))))
            state_bytes += tensor->bytes;
        by_dtype[tensor->dtype] += elements;
        parameters += elements;
        differ |= model->tensors[i].differs;
    }
    for (enum dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        if (by_dtype[dtype])
            json_put(&dtypes, dtype_name(dtype), json_integer((json_int_t)by_dtype[dtype]));
    }
    return json_pack("{s:I, s:o, s:I, s:I, s:b, s:b}", "parameters", (json_int_t)parameters,
                     "dtypes", dtypes, "state_bytes", (json_int_t)state_bytes, "ranks",
                     (json_int_t)model->rank_count, "copies_differ", differ, "encrypted",
                     model_stats_need_key(model));
}

int summary_report(const struct version *version, const char *name, json_t **out, struct error *err)
{
    const struct model *model = NULL;
    int rc = model_open(version, name, "source", &model, err);

    if (rc == 0)
        rc = json_take(describe(model), out, err);
    model_close(model);
    return rc;
}
