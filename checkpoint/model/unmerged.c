#include "checkpoint/model/unmerged.h"

#include "base/text.h"
#include "checkpoint/store.h"
#include "checkpoint/survey/mindspore.h"

static void mark(struct model_tensor *tensor, const char *reason, struct name_sample *found)
{
    if (!tensor->unmerged)
        name_sample_add(found, tensor->tensor.name);
    tensor->unmerged = reason;
    tensor->differs = true;
}

static bool is_unlisted(const struct model *model, const struct model_tensor *tensor)
{
    return model->file_count > 1 && mindspore_is_unlisted(model->files[tensor->files[0]].path);
}

/* No strategy names them, so every job with a batch norm leaves them unmerged. */
static bool is_running_statistic(const char *name)
{
    return text_ends_with_nocase(name, "moving_mean") ||
           text_ends_with_nocase(name, "moving_variance");
}

/* For a tensor that MindSpore copied from rank 0's file. NULL if it is whole. */
static const char *judge_unlisted(const struct model *model, const struct model_tensor *tensor,
                                  const struct model_options *options)
{
    struct role role = role_of_tensor(&tensor->tensor, model_role_lookup(model));
    const struct model_tensor *weight = model_weight_of(model, tensor);

    if (weight && role.factor == ROLE_UNFACTORED && !is_unlisted(model, weight))
        return shape_equal(tensor->tensor.shape, weight->tensor.shape)
                   ? NULL
                   : "is only rank 0's slice: it lies in " MINDSPORE_UNLISTED
                     ", and its weight has another shape";
    if (options->of_format_1 || role.kind == ROLE_TRAINING_STATE ||
        is_running_statistic(tensor->tensor.name))
        return NULL;
    return "may be only rank 0's slice: MindSpore put it into " MINDSPORE_UNLISTED " unmerged";
}

static int mark_stand_ins(const struct model *model, struct model_tensor *tensors,
                          struct index *index, const struct file_row *server,
                          struct name_sample *found, struct error *err)
{
    struct file_record *record;

    if (file_record_load(index, server->seq, &record, err) < 0)
        return error_wrap(err, "%s", server->path);
    for (size_t i = 0; i < record->piece_count; i++) {
        const struct tensor *held = &record->pieces[i].tensor;
        const struct model_tensor *own = model_find(model, held->name);

        if (own && !tensor_is_value(held) && !shape_equal(own->tensor.shape, held->shape))
            mark(&tensors[own - model->tensors],
                 "is a worker's stand-in: a PServer_ file holds it with another shape", found);
    }
    file_record_free(record);
    return 0;
}

int unmerged_mark(const struct model *model, struct model_tensor *tensors,
                  const struct model_options *options, struct name_sample *found, struct error *err)
{
    for (struct model_tensor *tensor = tensors; tensor < tensors + model->tensor_count; tensor++) {
        const char *reason = !tensor_is_value(&tensor->tensor) && is_unlisted(model, tensor)
                                 ? judge_unlisted(model, tensor, options)
                                 : NULL;

        if (reason)
            mark(tensor, reason, found);
    }
    if (mindspore_is_parameter_servers(model->files->path))
        return 0;
    for (const struct file_row *row = options->rows; row < options->rows + options->row_count;
         row++) {
        if (mindspore_is_parameter_servers(row->path) && input_is_weights(row) &&
            mark_stand_ins(model, tensors, options->store->index, row, found, err) < 0)
            return -1;
    }
    return 0;
}
