#include <string.h>

#include "base/checked.h"
#include "base/glob.h"
#include "base/json.h"
#include "base/table.h"
#include "checkpoint/export/files/files.h"
#include "checkpoint/export/view_parts.h"
#include "checkpoint/report/json.h"
#include "checkpoint/report/name_list.h"
#include "checkpoint/report/ranks.h"
#include "checkpoint/report/report.h"
#include "layouts/layout.h"

/* What a list of tensors holds at most if the client has set a limit. */
enum { LIMITED_LIST_MAX = 1000 };

typedef bool part_test(struct expr_part part);

static struct shape whole_shape(struct expr_part part)
{
    return ((const struct leaf *)part.leaf)->source->tensor.shape;
}

/* NULL if it is all of the stored tensor, or a copy of another shape. */
static const struct selection *selection_of(struct expr_part part)
{
    const struct selection *selection = report_selection_of(part);

    return selection && selection->ndim == whole_shape(part).ndim ? selection : NULL;
}

static bool is_split(struct expr_part part)
{
    return selection_of(part) && !selection_is_whole(*selection_of(part), whole_shape(part));
}

static bool is_padded(struct expr_part part)
{
    return selection_of(part) && selection_is_padded(*selection_of(part), whole_shape(part));
}

static bool is_cast(struct expr_part part)
{
    return part.dtype != part.stored->dtype;
}

static bool any_part(const struct expr *expr, part_test *test)
{
    for (size_t i = 0; i < expr_part_count(expr); i++) {
        if (test(expr_part_at(expr, i)))
            return true;
    }
    return false;
}

static void put_treatments(const struct tensor_set *set, size_t room, json_t **reply)
{
    struct name_list split = name_list_array(room), copied = name_list_array(room);
    struct name_list padded = name_list_array(room), cast = name_list_array(room);
    struct name_list fused = name_list_array(room), added = name_list_array(room);

    for (size_t i = 0; i < set->count; i++) {
        const struct expr *expr = set->tensors[i].expr;
        const char *name = set->tensors[i].name;

        if (expr_part_count(expr) == 0)
            name_list_add(&added, name, NULL);
        else
            name_list_add(any_part(expr, is_split) ? &split : &copied, name, NULL);
        if (expr_part_count(expr) > 1)
            name_list_add(&fused, name, NULL);
        if (any_part(expr, is_padded))
            name_list_add(&padded, name, NULL);
        if (any_part(expr, is_cast))
            name_list_add(&cast, name, NULL);
    }
    json_put(reply, "tensor_count", json_integer((json_int_t)set->count));
    name_list_put(&split, "split", reply);
    name_list_put(&copied, "copied", reply);
    name_list_put(&padded, "padded", reply);
    name_list_put(&cast, "cast", reply);
    name_list_put(&fused, "fused", reply);
    name_list_put(&added, "added", reply);
}

static void put_renamed(struct report_chosen chosen, size_t room, json_t **reply)
{
    struct name_list renamed = name_list_object(room);

    for (size_t i = 0; i < chosen.count; i++) {
        const char *stored = report_source(&chosen.tensors[i])->tensor.name;

        if (chosen.tensors[i].expr->op == EXPR_STORED &&
            strcmp(stored, chosen.tensors[i].name) != 0)
            name_list_add(&renamed, stored, chosen.tensors[i].name);
    }
    name_list_put(&renamed, "renamed", reply);
}

/* For each stored tensor, whether some chosen tensor reads it. */
static bool *find_used(struct view_inputs *inputs, struct error *err)
{
    const struct tensor_set *chosen = inputs->chosen;
    bool *used = arena_alloc(&inputs->arena, inputs->model->tensor_count, sizeof *used, err);

    for (size_t i = 0; used && i < chosen->count; i++) {
        for (size_t j = 0; j < expr_part_count(chosen->tensors[i].expr); j++) {
            const struct leaf *leaf = expr_part_at(chosen->tensors[i].expr, j).leaf;

            used[leaf->source - inputs->model->tensors] = true;
        }
    }
    return used;
}

static void put_dropped(const struct view_inputs *inputs, bool *used, const struct tensor_set *set,
                        size_t room, json_t **reply)
{
    struct name_list dropped = name_list_array(room), reasons = name_list_object(room);

    for (size_t i = 0; i < inputs->model->tensor_count; i++) {
        if (!used[i])
            name_list_add(&dropped, inputs->model->tensors[i].tensor.name, NULL);
    }
    for (size_t i = 0; i < set->dropped_count; i++) {
        /* A name map may have split one stored tensor into several that are dropped. */
        const struct model_tensor *source = model_find(inputs->model, set->dropped[i].name);

        if (source && !used[source - inputs->model->tensors])
            continue;
        if (source)
            used[source - inputs->model->tensors] = false;
        name_list_add(&dropped, set->dropped[i].name, NULL);
        name_list_add(&reasons, set->dropped[i].name, set->dropped[i].reason);
    }
    name_list_put(&dropped, "dropped", reply);
    name_list_put(&reasons, "drop_reasons", reply);
}

static json_t *list_unmatched_patterns(const struct view_inputs *inputs)
{
    const struct view_globs *lists[] = {&inputs->request.include, &inputs->request.exclude};
    const struct model *model = inputs->model;
    json_t *unmatched = json_array();

    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (size_t j = 0; j < lists[i]->count; j++) {
            const char *pattern = lists[i]->patterns[j];
            size_t at = 0;

            while (at < model->tensor_count && !glob_match(pattern, model->tensors[at].tensor.name))
                at++;
            if (at == model->tensor_count)
                json_push(&unmatched, json_lossy_string(pattern));
        }
    }
    return unmatched;
}

/* What the engine or the target layout names and the view lacks, and what commit let pass. */
static int put_missing(const struct view_inputs *inputs, const struct tensor_set *set, size_t room,
                       json_t **reply, struct error *err)
{
    size_t named = inputs->layout ? layout_tensor_count(inputs->layout) : 0;
    struct name_list missing = name_list_array(room);
    struct table accounted = {0};
    int rc = 0;

    for (size_t i = 0; rc == 0 && named > 0 && i < inputs->chosen->count; i++)
        rc = table_put_text(&accounted, inputs->chosen->tensors[i].name, 0, err);
    for (size_t i = 0; rc == 0 && i < set->missing_count; i++) {
        name_list_add(&missing, set->missing[i], NULL);
        rc = table_put_text(&accounted, set->missing[i], 0, err);
    }
    for (size_t i = 0; rc == 0 && i < inputs->model->missing_count; i++) {
        const char *name = inputs->model->missing[i];

        if (!table_get_text(&accounted, name, NULL))
            name_list_add(&missing, name, NULL);
        rc = table_put_text(&accounted, name, 0, err);
    }
    for (size_t i = 0; rc == 0 && i < named; i++) {
        const char *name = layout_tensor_name(inputs->layout, i);

        if (!table_get_text(&accounted, name, NULL) &&
            !layout_tensor_is_optional(inputs->layout, i))
            name_list_add(&missing, name, NULL);
    }
    table_release(&accounted);
    name_list_put(&missing, "missing", reply);
    return rc;
}

/* One rank's files that hold no weights, such as a data loader's state: no layout can cut them. */
static void put_not_resharded(const struct contents *contents, json_t **reply)
{
    json_t *paths = json_array();

    for (size_t i = 0; i < contents->file_count; i++) {
        if (contents_use(contents, &contents->files[i]) == USE_RANK_STATE)
            json_push(&paths, json_string(contents->files[i].path));
    }
    json_put(reply, "not_resharded", paths);
}

static void put_download(const struct view *view, json_t **reply)
{
    json_t *files = NULL;

    json_put(reply, "bytes", json_integer((json_int_t)view->info.size));
    json_put(reply, "file_name", json_string(view->info.file_name));
    json_put(reply, "format", json_string(weights_file_extension(view->inputs.request.format)));
    if (!view->inputs.request.pack)
        return;
    files = json_array();
    for (size_t i = 0; i < view->folder->count; i++)
        json_push(&files, json_pack("{sssI}", "path", view->folder->files[i].path, "bytes",
                                    (json_int_t)view->folder->files[i].size));
    json_put(reply, "files", files);
}

static void put_verdict(const struct view_inputs *inputs, json_t **reply)
{
    const struct layout_verdict *found = inputs->verdict ? &inputs->verdict->found : NULL;
    const struct error *refusal = inputs_refusal(inputs);

    json_put(reply, "unmatched_layout_rules",
             found ? report_names(found->unmatched_rules, found->unmatched_count) : json_array());
    json_put(reply, "refusal", refusal ? json_lossy_string(refusal->message) : json_null());
}

static int put_orders(const struct tensor_set *chosen, json_t **reply, struct error *err)
{
    json_t *switches, *orders;

    if (!chosen->switches)
        return 0;
    if (json_parse((struct bytes){(const uint8_t *)chosen->switches, strlen(chosen->switches)},
                   &switches, err) < 0)
        return -1;
    orders = json_object();
    for (size_t i = 0; i < chosen->order_count; i++)
        json_put(&orders, chosen->orders[i].name, json_string(chosen->orders[i].order));
    json_put(reply, "switches", switches);
    json_put(reply, "orders", orders);
    return 0;
}

static int describe(struct view *view, const struct tensor_set *set, struct page page,
                    json_t **reply, struct error *err)
{
    struct view_inputs *inputs = &view->inputs;
    bool is_cut = inputs->request.layout || inputs->request.engine;
    size_t room = page.limited ? LIMITED_LIST_MAX : SIZE_MAX;
    json_t *ranks = NULL, *groups = NULL;
    struct report_chosen chosen;
    bool *used = find_used(inputs, err);

    if (!used || report_chosen(inputs, &chosen, err) < 0 ||
        put_orders(inputs->chosen, reply, err) < 0)
        return -1;
    put_download(view, reply);
    json_put(reply, "ranks", json_integer(is_cut ? (json_int_t)inputs_rank_count(inputs) : 1));
    if (inputs->request.pack != VIEW_PACK_RANKS) {
        if (report_source_ranks(inputs, set, &ranks, err) < 0)
            return -1;
        json_put(reply, "source_ranks", ranks);
        put_treatments(set, room, reply);
    }
    put_renamed(chosen, room, reply);
    put_dropped(inputs, used, set, room, reply);
    json_put(reply, "unmatched_patterns", list_unmatched_patterns(inputs));
    json_put(reply, "unmatched_rename_rules",
             report_names(inputs->chosen->unused_rules, inputs->chosen->unused_rule_count));
    put_verdict(inputs, reply);
    put_not_resharded(inputs->contents, reply);
    if (put_missing(inputs, set, room, reply, err) < 0 ||
        report_replica_groups(inputs, chosen, room, &groups, err) < 0)
        return -1;
    json_put(reply, "replica_groups", groups);
    if (inputs->request.pack == VIEW_PACK_RANKS)
        return 0;
    return report_slices(inputs, set, inputs->request.name, page, reply, err);
}

/* With no format=, the plan is that of a safetensors file if one can hold the tensors. */
static int open_view(struct version *version, const struct view_request *request, struct view **out,
                     struct error *err)
{
    struct view_request chosen = *request;
    int rc;

    chosen.format = request->format ? request->format : VIEW_SAFETENSORS;
    rc = view_open(version, &chosen, out, err);
    if (rc < 0 && err->kind == ERROR_IMPOSSIBLE && !request->format && !request->pack) {
        struct error ignored;

        chosen.format = VIEW_CKPT;
        rc = view_open(version, &chosen, out, &ignored);
    }
    view_request_release(&chosen);
    return rc;
}

/* The tensors that the download holds. For a pack of ranks, the first stands for what all of them
 * drop and miss. */
static int open_described(struct view *view, const struct tensor_set **out, struct error *err)
{
    const struct view_request *request = &view->inputs.request;

    if (view->folder && view->folder->whole) {
        *out = tensor_set_retain(view->folder->whole);
        return 0;
    }
    return tensor_set_open(&view->inputs, request->pack ? 0 : request->rank, out, err);
}

int report_plan(struct version *version, const struct view_request *request, struct page page,
                json_t **out, struct error *err)
{
    struct view *view = NULL;
    const struct tensor_set *set = NULL;
    json_t *reply = json_object();
    int rc = -1;

    if (open_view(version, request, &view, err) == 0 && open_described(view, &set, err) == 0 &&
        describe(view, set, page, &reply, err) == 0)
        rc = json_take(json_incref(reply), out, err);
    json_decref(reply);
    tensor_set_close(set);
    view_close(view);
    return rc;
}
