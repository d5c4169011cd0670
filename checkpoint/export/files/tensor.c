#include "checkpoint/export/files/tensor.h"

#include <string.h>

#include "base/checked.h"
#include "checkpoint/export/planned_file.h"
#include "checkpoint/plan/slice.h"
#include "formats/npy.h"
#include "reshard/gather.h"

enum { WINDOW_SIZE = 64 << 10 };

/* A slice of a whole tensor is just another selection. A slice of a rank's share, which may be
 * banded, padded or fused, is gathered from the share's own bytes, a window at a time. */
struct tensor_file {
    struct planned_file planned; /* The header, then the output. */
    const struct gather *slice;  /* NULL unless the slice is of a share. */
    uint8_t *window;
    size_t header_size;
};

static int open_window(void *context, size_t source, uint64_t offset, uint64_t reach,
                       struct bytes *out, struct error *err)
{
    struct tensor_file *file = context;

    (void)source;
    *out = (struct bytes){file->window, min_u64(reach, WINDOW_SIZE)};
    offset += file->header_size;
    return byte_plan_read(&file->planned.plan, offset, file->window, out->size, offset + reach,
                          err);
}

static int read_slice(struct byte_source *content, uint64_t offset, uint8_t *out, size_t size,
                      struct error *err)
{
    struct tensor_file *file = (struct tensor_file *)content;
    size_t head = offset < file->header_size ? min_u64(size, file->header_size - offset) : 0;

    if (head > 0)
        memcpy(out, file->planned.plan.literals.data + offset, head);
    if (head == size)
        return 0;
    return gather_read(file->slice, offset + head - file->header_size, out + head, size - head,
                       open_window, file, err);
}

static int slice_share(struct tensor_file *file, struct selection box, struct error *err)
{
    const struct tensor *tensor = &file->planned.set.outputs->tensor;
    struct arena *arena = &file->planned.set.arena;
    struct selection whole;
    struct gather_spec spec = {
        .whole = tensor->shape,
        .dtype = tensor->dtype,
        .wanted = box,
        .sources = &whole,
        .source_count = 1,
    };

    file->window = arena_alloc(arena, WINDOW_SIZE, 1, err);
    if (!file->window || selection_whole(tensor->shape, arena, &whole, err) < 0)
        return -1;
    return gather_compile(&spec, arena, &file->slice, err);
}

static int apply_slice(struct tensor_file *file, const char *text, struct tensor *tensor,
                       struct error *err)
{
    struct output *output = file->planned.set.outputs;
    struct arena *arena = &file->planned.set.arena;
    struct selection *box = arena_alloc(arena, 1, sizeof *box, err);

    if (!box || slice_parse(text, output->tensor.shape, arena, box, &tensor->shape, err) < 0)
        return -1;
    if (!shape_bytes(tensor->shape, tensor->dtype, &tensor->bytes))
        return error_set(err, ERROR_IMPOSSIBLE, "slice=%.200s cuts its %s elements inside a byte",
                         text, dtype_name(tensor->dtype));
    if (output->part_count != 1 || output->parts->selection ||
        !shape_equal(output->parts->stored->shape, output->tensor.shape))
        return slice_share(file, *box, err);

    struct output_part part = *output->parts;

    part.selection = box;
    output_reader_release(&file->planned.plan.reader);
    return output_init(tensor->name, &part, tensor->dtype, arena, output, err);
}

static int compile(struct tensor_file *file, const struct view_request *request,
                   struct tensor *tensor, struct error *err)
{
    struct planned_file *planned = &file->planned;
    const struct output *output = planned->set.outputs;
    struct hasher hasher;

    *tensor = output->tensor;
    if (tensor_is_opaque(tensor))
        return error_set(err, ERROR_IMPOSSIBLE,
                         "\"%s\" is kept as MindSpore's records, not as an array; fetch it with "
                         "weights.ckpt?include=",
                         tensor->name);
    if (request->slice && apply_slice(file, request->slice, tensor, err) < 0)
        return error_wrap(err, "tensor \"%s\"", output->tensor.name);
    if (output_reader_check(&planned->plan.reader, output, err) < 0)
        return -1;
    if (request->format == VIEW_NPY && npy_header(&planned->plan.literals, tensor, err) < 0)
        return -1;
    file->header_size = planned->plan.literals.size;
    if (byte_plan_add_literals(&planned->plan, err) < 0 ||
        byte_plan_add_output(&planned->plan, output, 0, output->tensor.bytes, err) < 0 ||
        planned_file_finish(planned, err) < 0)
        return -1;
    if (file->slice) {
        hasher_init(&hasher);
        hasher_add_text(&hasher, request->slice);
        hasher_add(&hasher, &planned->content.identity, sizeof(struct digest));
        planned->content.identity = hasher_finish(&hasher);
        planned->content.size = planned->content.end = file->header_size + tensor->bytes;
        planned->content.read = read_slice;
    }
    return 0;
}

/* Where names stay as stored, only the one tensor is looked at. */
static int choose(struct view_inputs *inputs, struct error *err)
{
    const struct model_tensor *found = NULL;

    if (inputs_load_model(inputs, err) < 0 ||
        model_check_key(inputs->model, inputs_origin(inputs, RANK_NONE).key, err) < 0)
        return -1;
    if (!inputs_keeps_names(inputs))
        return inputs_choose(inputs, 0, SIZE_MAX, err);
    found = model_find(inputs->model, inputs->request.name);
    if (!found || !inputs_admits(inputs, found->tensor.name))
        return 0;
    return inputs_choose(inputs, (size_t)(found - inputs->model->tensors), 1, err);
}

static int find_output(struct view_inputs *inputs, struct tensor_set *set, struct error *err)
{
    const struct view_request *request = &inputs->request;
    const struct output *found = NULL;

    if (choose(inputs, err) < 0 || tensor_set_build(inputs, request->rank, set, err) < 0)
        return -1;
    found = tensor_set_find(set, request->name);
    if (!found)
        return error_set(err, ERROR_NOT_FOUND,
                         "there is no tensor \"%.400s\" in this view of %s/%s; tensors, with the "
                         "same parameters, lists them",
                         request->name, inputs->version->row.run, inputs->version->row.name);
    set->outputs += found - set->outputs;
    set->count = 1;
    return 0;
}

int tensor_file_open(struct view_inputs *inputs, struct byte_source **out, struct tensor *tensor,
                     struct error *err)
{
    struct tensor_set set = {0};
    struct tensor_file *file = NULL;

    if (find_output(inputs, &set, err) < 0) {
        tensor_set_release(&set);
        return -1;
    }
    file = planned_file_new(inputs, &set, sizeof *file, err);
    if (!file)
        return -1;
    if (compile(file, &inputs->request, tensor, err) < 0) {
        byte_source_close(&file->planned.content);
        return -1;
    }
    *out = &file->planned.content;
    return 0;
}
