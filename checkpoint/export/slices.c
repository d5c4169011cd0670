#include "checkpoint/export/slices.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "base/json_walk.h"
#include "checkpoint/export/files/files.h"
#include "checkpoint/export/planned_file.h"
#include "checkpoint/export/view_parts.h"
#include "checkpoint/plan/steps.h"

#define LIST_FORM "send {\"slices\": [{\"tensor\": NAME, \"slice\": \"0:4,:\"}, ...]}"

/* The longest name, with every byte escaped, fits. */
enum { ITEM_BYTES_MAX = 8 * LIMIT_TENSOR_NAME };

struct item {
    const char *tensor, *slice;
    json_int_t bytes; /* Negative if it is not stated. */
};

struct planning {
    const struct view_inputs *inputs;
    const struct tensor_set *all;
    struct tensor_set *own; /* It lists no tensor; its arena holds the slices. */
    struct planned_file *file;
    struct json_walk walk;
    size_t count;
    bool listed;
};

/* A misspelt "slice" would otherwise give the whole tensor. */
static int read_item(json_t *value, struct item *out, struct error *err)
{
    json_t *slice = json_object_get(value, "slice"), *bytes = json_object_get(value, "bytes");
    json_t *tensor = json_object_get(value, "tensor");
    uint64_t size = 0;

    *out = (struct item){json_string_value(tensor), json_string_value(slice), -1};
    if (!out->tensor || strlen(out->tensor) != json_string_length(tensor))
        return error_set(err, ERROR_BAD_REQUEST, "it names no tensor; " LIST_FORM);
    if (json_object_size(value) != 1u + (slice != NULL) + (bytes != NULL) ||
        (slice && !json_is_null(slice) &&
         (!out->slice || !*out->slice || strlen(out->slice) != json_string_length(slice))) ||
        (bytes && !json_get_u64(bytes, &size)))
        return error_set(err, ERROR_BAD_REQUEST,
                         "beside tensor \"%.300s\" it may have only \"slice\", a text such as "
                         "\"0:4,:\", and \"bytes\", a number",
                         out->tensor);
    if (bytes)
        out->bytes = (json_int_t)size;
    return 0;
}

static int check_size(const struct item *item, const struct tensor *type, struct error *err)
{
    char shape[SHAPE_TEXT_SIZE];

    if (item->bytes < 0 || (uint64_t)item->bytes == type->bytes)
        return 0;
    return error_set(err, ERROR_IMPOSSIBLE,
                     "tensor \"%.300s\" gives %s of shape %s here, which is %" PRIu64
                     " bytes and not the %lld expected; check the slice and dtype=",
                     item->tensor, dtype_name(type->dtype), shape_text(type->shape, shape),
                     type->bytes, item->bytes);
}

static int plan_item(struct planning *planning, const struct item *item, struct error *err)
{
    const struct named_expr *tensor = tensor_set_find(planning->all, item->tensor);
    struct byte_plan *plan = &planning->file->plan;
    struct arena *arena = &planning->own->arena;

    if (tensor_file_check(planning->inputs, item->tensor, tensor, err) < 0)
        return -1;
    if (item->slice) {
        struct named_expr *sliced = arena_copy(arena, tensor, sizeof *tensor, err);

        if (!sliced || step_slice_tensor(planning->own, item->slice, sliced, err) < 0 ||
            tensor_reader_check(sliced, err) < 0)
            return -1;
        tensor = sliced;
    }
    if (check_size(item, &tensor->expr->type, err) < 0)
        return -1;
    return byte_plan_add_tensor(plan, tensor, 0, tensor->expr->type.bytes, err);
}

static int take_item(void *context, struct bytes key, struct error *err)
{
    struct planning *planning = context;
    size_t number = planning->count++;
    struct item item;
    json_t *value;
    int rc = -1;

    (void)key;
    if (number == LIMIT_SLICES)
        return error_set(err, ERROR_TOO_LARGE, "one request holds at most %d slices; send several",
                         LIMIT_SLICES);
    value = json_walk_value(&planning->walk, ITEM_BYTES_MAX, err);
    if (value && read_item(value, &item, err) == 0)
        rc = plan_item(planning, &item, err);
    json_decref(value);
    return rc < 0 ? error_wrap(err, "slices[%zu]", number) : 0;
}

static int take_member(void *context, struct bytes key, struct error *err)
{
    struct planning *planning = context;

    if (planning->listed || key.size != strlen("slices") ||
        memcmp(key.data, "slices", key.size) != 0)
        return error_set(err, ERROR_BAD_REQUEST, "the body has a stray \"%.100s\"; " LIST_FORM,
                         (const char *)key.data);
    planning->listed = true;
    return json_walk_array(&planning->walk, take_item, planning, err);
}

static int plan_list(struct planning *planning, struct error *err)
{
    if (json_walk_object(&planning->walk, take_member, planning, err) < 0 ||
        json_walk_end(&planning->walk, err) < 0) {
        struct error cause = *err;

        return cause.kind == ERROR_BAD_FORMAT
                   ? error_set(err, ERROR_BAD_REQUEST, "%s", cause.message)
                   : -1;
    }
    if (!planning->listed)
        return error_set(err, ERROR_BAD_REQUEST, "the body has no list; " LIST_FORM);
    planned_file_finish(planning->file);
    return 0;
}

static int open_source(struct view *view, struct bytes list, struct error *err)
{
    struct view_inputs *inputs = &view->inputs;
    struct planning planning = {
        .inputs = inputs,
        .walk = {.text = list, .name = "the body", .way_out = LIST_FORM},
    };
    int rc = -1;

    if (inputs_prepare(inputs, err) < 0 ||
        tensor_set_open(inputs, inputs->request.rank, &planning.all, err) < 0 ||
        tensor_set_derive(planning.all, &planning.own, err) < 0)
        goto out;
    planning.own->count = 0;
    if (planned_file_new(planning.own, &planning.file, err) < 0)
        goto out;
    view->source = &planning.file->source;
    rc = plan_list(&planning, err);
out:
    tensor_set_close(planning.own);
    tensor_set_close(planning.all);
    return rc;
}

int slices_open(struct version *version, const struct view_request *request, struct bytes list,
                struct view **out, struct error *err)
{
    struct view *view = NULL;

    if (view_new(version, request, &view, err) < 0)
        return -1;
    if (open_source(view, list, err) < 0 || view_finish(view, "slices.bin", err) < 0) {
        view_close(view);
        return -1;
    }
    *out = view;
    return 0;
}
