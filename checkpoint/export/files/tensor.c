/* One tensor of a view, or a slice of it, as raw bytes or as an .npy file. */
#include "checkpoint/export/files/files.h"
#include "checkpoint/export/planned_file.h"
#include "checkpoint/plan/steps.h"
#include "formats/npy.h"

/* A header that describes `described`, if the format has one, and then all of `tensor`. */
static int plan_tensor(struct byte_plan *plan, enum view_format format,
                       const struct tensor *described, const struct named_expr *tensor,
                       struct error *err)
{
    if ((format == VIEW_NPY && npy_header(&plan->literals, described, err) < 0) ||
        byte_plan_add_literals(plan, err) < 0)
        return -1;
    return byte_plan_add_tensor(plan, tensor, 0, tensor->expr->type.bytes, err);
}

static bool is_all_of_one_leaf(const struct expr *expr)
{
    return (expr->op == EXPR_CAST ? expr->input : expr)->op == EXPR_STORED;
}

/* The ETag of a slice of a share is made of the slice's text and the share's plan. */
static int identify_slice(struct planned_file *file, const struct view_request *request,
                          const struct tensor *described, const struct named_expr *share,
                          struct error *err)
{
    struct byte_plan plan = {0};
    int rc = plan_tensor(&plan, request->format, described, share, err);

    if (rc == 0) {
        struct digest whole = byte_plan_identity(&plan, &file->set->origin);
        struct hasher hasher;

        hasher_init(&hasher);
        hasher_add_text(&hasher, request->slice);
        hasher_add(&hasher, &whole, sizeof whole);
        file->source.identity = hasher_finish(&hasher);
    }
    byte_plan_release(&plan);
    return rc;
}

int tensor_file_check(const struct view_inputs *inputs, const char *name,
                      const struct named_expr *found, struct error *err)
{
    if (!found)
        return error_set(err, ERROR_NOT_FOUND,
                         "there is no tensor \"%.400s\" in this view of %s/%s; tensors, with the "
                         "same parameters, lists them",
                         name, inputs->version->row.run, inputs->version->row.name);
    if (tensor_is_opaque(&found->expr->type))
        return error_set(err, ERROR_IMPOSSIBLE,
                         "\"%s\" is kept as MindSpore's records, not as an array; fetch it with "
                         "weights.ckpt?include=",
                         name);
    return tensor_reader_check(found, err);
}

/* numpy has no BF16, so for it a cast that rounds nothing also applies to what casts spare. */
static int widen_for_numpy(const struct view_inputs *inputs, struct tensor_set *set,
                           struct named_expr *tensor, struct error *err)
{
    const struct view_request *request = &inputs->request;

    if (request->format != VIEW_NPY || tensor->expr->type.dtype != DTYPE_BF16 ||
        (request->dtype != DTYPE_F32 && request->dtype != DTYPE_F64))
        return 0;
    return step_replace(tensor, expr_cast(tensor->expr, request->dtype, &set->arena, err), err);
}

int tensor_file_new(const struct view_inputs *inputs, const struct byte_source **out,
                    struct tensor *tensor, struct error *err)
{
    const struct view_request *request = &inputs->request;
    const struct named_expr *unsliced;
    struct planned_file *file = NULL;
    struct tensor_set *set;
    int rc = -1;

    if (tensor_set_build_one(inputs, request->rank, request->name, &set, err) < 0)
        return -1;
    if (tensor_file_check(inputs, request->name, set->count ? set->tensors : NULL, err) < 0 ||
        step_each(inputs, set, widen_for_numpy, err) < 0)
        goto out;
    unsliced = set->tensors;
    if (step_slice(inputs, set, err) < 0 || planned_file_new(set, &file, err) < 0)
        goto out;
    *tensor = named_expr_tensor(set->tensors);
    if (plan_tensor(&file->plan, request->format, tensor, set->tensors, err) < 0)
        goto out;
    planned_file_finish(file);
    if (request->slice && !is_all_of_one_leaf(unsliced->expr) &&
        identify_slice(file, request, tensor, unsliced, err) < 0)
        goto out;
    *out = byte_source_retain(&file->source);
    rc = 0;
out:
    if (file)
        byte_source_close(&file->source);
    tensor_set_close(set);
    return rc;
}
