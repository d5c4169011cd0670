#include "reshard/stats.h"

#include "base/json.h"
#include "checkpoint/plan/tensor_reader.h"
#include "checkpoint/report/json.h"
#include "checkpoint/report/model_stats.h"
#include "checkpoint/report/report.h"
#include "checkpoint/report/summary.h"

/* Which of several copies that differ is meant is for the reader to say, as in a download. */
static int check_copies(const struct tensor_set *set, struct error *err)
{
    for (size_t i = 0; i < set->count; i++) {
        if (stats_apply_to(&set->tensors[i].expr->type) &&
            tensor_reader_check(&set->tensors[i], err) < 0)
            return -1;
    }
    return 0;
}

static json_t *describe(const struct view_inputs *inputs, const struct model_stats *stats,
                        struct page page)
{
    const struct tensor_set *set = inputs->chosen;
    size_t first = tensor_set_first_after(set, page.after), end = 0, listed = 0;
    json_t *tensors = json_array();
    uint64_t nan = 0, inf = 0;

    for (size_t i = 0; i < set->count; i++) {
        const struct model_tensor *source = report_source(&set->tensors[i]);
        struct tensor_stats own = model_stats_at(stats, (size_t)(source - inputs->model->tensors));

        nan += own.nan;
        inf += own.inf;
        if (!stats_apply_to(&source->tensor) || i < first || listed++ >= page.limit)
            continue;
        end = i + 1;
        json_push(&tensors, json_pack("{s:s, s:I, s:I, s:f, s:f, s:b}", "name",
                                      set->tensors[i].name, "nan", (json_int_t)own.nan, "inf",
                                      (json_int_t)own.inf, "max_abs", own.max_abs, "norm", own.norm,
                                      "weight", summary_is_weight(inputs->model, &source->tensor)));
    }
    return json_pack("{s:I, s:I, s:o, s:o}", "nan", (json_int_t)nan, "inf", (json_int_t)inf,
                     "tensors", tensors, "next",
                     listed > page.limit ? report_next(set, end) : json_null());
}

int report_stats(struct version *version, const struct view_request *request, struct page page,
                 json_t **out, struct error *err)
{
    const struct model_stats *stats = NULL;
    struct view_inputs inputs;
    int rc = -1;

    if (inputs_init(&inputs, version, request, err) == 0 && inputs_load_model(&inputs, err) == 0 &&
        inputs_choose(&inputs, err) == 0 && check_copies(inputs.chosen, err) == 0 &&
        model_stats_open(&inputs, NULL, &stats, err) == 0)
        rc = json_take(describe(&inputs, stats, page), out, err);
    model_stats_close(stats);
    inputs_release(&inputs);
    return rc;
}
