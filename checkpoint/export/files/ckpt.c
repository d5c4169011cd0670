/* A tensor set as a .ckpt file. */
#include "formats/mindspore/ckpt.h"

#include <string.h>

#include "base/checked.h"
#include "checkpoint/export/files/files.h"
#include "checkpoint/export/planned_file.h"
#include "formats/mindspore/crc.h"

/* With crc=true the plan ends in a trailer of zeros, in whose place each reader gives its sum. */
struct ckpt_crc_reader {
    struct wrapped_reader wrapped;
    /* The sum of the first `summed` bytes, kept up as they are read. */
    uint64_t summed;
    uint32_t crc;
};

static void add_to_sum(void *context, struct bytes block)
{
    struct ckpt_crc_reader *own = context;

    own->crc = crc_add(own->crc, block.data, block.size);
    own->summed += block.size;
}

static int read_with_crc(struct byte_reader *reader, uint64_t offset, uint8_t *out, size_t size,
                         struct error *err)
{
    struct ckpt_crc_reader *own = (struct ckpt_crc_reader *)reader;
    uint64_t body = reader->source->size - CKPT_TRAILER_SIZE;
    size_t records = offset < body ? min_u64(size, body - offset) : 0;
    uint8_t trailer[CKPT_TRAILER_SIZE];

    if (wrapped_file_read(reader, offset, out, records, err) < 0)
        return -1;
    if (offset == own->summed)
        add_to_sum(own, (struct bytes){out, records});
    if (records == size)
        return 0;
    /* A reader that skipped some records, as a resumed download does, has them summed here. */
    if (byte_reader_scan(own->wrapped.inner, own->summed, body - own->summed, add_to_sum, own,
                         err) < 0)
        return -1;
    ckpt_trailer(own->crc, trailer);
    memcpy(out + records, trailer + (offset + records - body), size - records);
    return 0;
}

/* The format reads the shape [0] as a scalar. MindSpore saves no record for a rank's empty share,
 * and commit knows that, so here it is left out too. */
static bool is_empty_share(const struct expr *expr)
{
    const struct tensor *type = &expr->type;
    const struct leaf *leaf = leaf_first(expr);

    return type->shape.ndim == 1 && type->shape.dims[0] == 0 && !tensor_is_opaque(type) && leaf &&
           leaf->source && leaf->source->tensor.bytes > 0;
}

static int add_records(struct byte_plan *plan, const struct named_expr *named, struct error *err)
{
    struct tensor tensor = named_expr_tensor(named);

    if (tensor_is_opaque(&tensor) && strcmp(tensor.name, named->expr->stored->name) != 0)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "\"%s\" is kept as whole records, which cannot be renamed to \"%s\"; "
                         "leave it out with exclude=",
                         named->expr->stored->name, tensor.name);
    if (ckpt_check_tensor(&tensor, err) < 0)
        return -1;
    for (uint64_t record = 0; record < ckpt_record_count(&tensor); record++) {
        struct ckpt_span span = ckpt_record_span(&tensor, record);

        if (ckpt_record_header(&plan->literals, &tensor, record, err) < 0 ||
            byte_plan_add_literals(plan, err) < 0 ||
            byte_plan_add_tensor(plan, named, span.offset, span.size, err) < 0)
            return -1;
    }
    return 0;
}

static int compile(struct planned_file *file, bool crc, struct error *err)
{
    struct byte_plan *plan = &file->plan;

    for (size_t i = 0; i < file->set->count; i++) {
        const struct named_expr *tensor = &file->set->tensors[i];

        if (!is_empty_share(tensor->expr) && add_records(plan, tensor, err) < 0)
            return -1;
    }
    if (crc && (buffer_append_fill(&plan->literals, 0, CKPT_TRAILER_SIZE, err) < 0 ||
                byte_plan_add_literals(plan, err) < 0))
        return -1;
    planned_file_finish(file);
    return 0;
}

int ckpt_file_new(const struct tensor_set *set, bool crc, const struct byte_source **out,
                  struct error *err)
{
    static const struct byte_source_ops crc_ops = {sizeof(struct ckpt_crc_reader),
                                                   wrapped_file_start, read_with_crc,
                                                   wrapped_file_stop, wrapped_file_release};
    const struct byte_source *source = NULL;
    struct planned_file *file;

    if (planned_file_new(set, &file, err) < 0)
        return -1;
    if (compile(file, crc, err) == 0)
        source = crc ? wrapped_file_new(&crc_ops, sizeof(struct wrapped_file), &file->source, err)
                     : byte_source_retain(&file->source);
    byte_source_close(&file->source);
    if (!source)
        return -1;
    *out = source;
    return 0;
}
