#include "checkpoint/export/files/ckpt.h"

#include <string.h>

#include "base/checked.h"
#include "checkpoint/export/planned_file.h"
#include "formats/mindspore/ckpt.h"
#include "formats/mindspore/crc.h"

struct ckpt_file {
    struct planned_file planned;
    /* With crc=true: the sum of the first `summed` bytes, kept up as they are read. */
    uint64_t summed;
    uint32_t crc;
};

static void add_to_sum(void *context, struct bytes block)
{
    struct ckpt_file *file = context;

    file->crc = crc_add(file->crc, block.data, block.size);
    file->summed += block.size;
}

/* A reader that skipped some records, as a resumed download does, has them summed here. */
static int fill_trailer(struct ckpt_file *file, struct error *err)
{
    struct planned_file *planned = &file->planned;
    uint64_t body = planned->content.size - CKPT_TRAILER_SIZE;
    struct buffer *literals = &planned->plan.literals;

    if (planned_file_scan(planned, file->summed, body - file->summed, add_to_sum, file, err) < 0)
        return -1;
    ckpt_trailer(file->crc, literals->data + literals->size - CKPT_TRAILER_SIZE);
    return 0;
}

static int read_with_crc(struct byte_source *content, uint64_t offset, uint8_t *out, size_t size,
                         struct error *err)
{
    struct ckpt_file *file = (struct ckpt_file *)content;
    uint64_t body = content->size - CKPT_TRAILER_SIZE;
    size_t records = offset < body ? min_u64(size, body - offset) : 0;

    if (records > 0 && planned_file_read(content, offset, out, records, err) < 0)
        return -1;
    if (offset == file->summed)
        add_to_sum(file, (struct bytes){out, records});
    if (records == size)
        return 0;
    if (fill_trailer(file, err) < 0)
        return -1;
    return planned_file_read(content, offset + records, out + records, size - records, err);
}

/* The format reads the shape [0] as a scalar. MindSpore saves no record for a rank's empty share,
 * and commit knows that, so here it is left out too. */
static bool is_empty_share(const struct output *output)
{
    const struct tensor *tensor = &output->tensor;
    const struct model_tensor *source = output->part_count ? output->parts[0].source : NULL;

    return tensor->shape.ndim == 1 && tensor->shape.dims[0] == 0 && !tensor_is_opaque(tensor) &&
           source && source->tensor.bytes > 0;
}

static int add_records(struct byte_plan *plan, const struct output *output, struct error *err)
{
    const struct tensor *tensor = &output->tensor;

    if (tensor_is_opaque(tensor) && strcmp(tensor->name, output->parts[0].stored->name) != 0)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "\"%s\" is kept as whole records, which cannot be renamed to \"%s\"; "
                         "leave it out with exclude=",
                         output->parts[0].stored->name, tensor->name);
    if (ckpt_check_tensor(tensor, err) < 0)
        return -1;
    for (uint64_t record = 0; record < ckpt_record_count(tensor); record++) {
        struct ckpt_span span = ckpt_record_span(tensor, record);

        if (ckpt_record_header(&plan->literals, tensor, record, err) < 0 ||
            byte_plan_add_literals(plan, err) < 0 ||
            byte_plan_add_output(plan, output, span.offset, span.size, err) < 0)
            return -1;
    }
    return 0;
}

static int compile(struct planned_file *file, bool crc, struct error *err)
{
    struct byte_plan *plan = &file->plan;

    for (size_t i = 0; i < file->set.count; i++) {
        const struct output *output = &file->set.outputs[i];

        if (!is_empty_share(output) && add_records(plan, output, err) < 0)
            return -1;
    }
    if (crc) {
        file->content.read = read_with_crc;
        if (buffer_append_fill(&plan->literals, 0, CKPT_TRAILER_SIZE, err) < 0 ||
            byte_plan_add_literals(plan, err) < 0)
            return -1;
    }
    return planned_file_finish(file, err);
}

int ckpt_file_open(const struct view_inputs *inputs, struct tensor_set *set,
                   struct byte_source **out, struct error *err)
{
    struct planned_file *file = planned_file_new(inputs, set, sizeof(struct ckpt_file), err);

    if (!file)
        return -1;
    if (compile(file, inputs->request.crc, err) < 0) {
        byte_source_close(&file->content);
        return -1;
    }
    *out = &file->content;
    return 0;
}
