#include "checkpoint/export/files/safetensors.h"

#include <assert.h>
#include <string.h>

#include "base/checked.h"
#include "base/mem.h"
#include "checkpoint/export/planned_file.h"
#include "formats/mindspore/crc.h"
#include "formats/mindspore/utf32.h"
#include "formats/safetensors/safetensors.h"

struct safetensors_file {
    struct planned_file planned;
    /* The share's outputs are in file order: this many tensors, then the strings. */
    size_t tensor_count;
    struct safetensors_pair *metadata;
    size_t metadata_count;
    bool has_crc;
};

static int compare_outputs(const void *left, const void *right)
{
    const struct tensor *a = &((const struct output *)left)->tensor;
    const struct tensor *b = &((const struct output *)right)->tensor;

    if (a->dtype != DTYPE_STR && b->dtype != DTYPE_STR)
        return safetensors_compare(a, b);
    return a->dtype == b->dtype ? strcmp(a->name, b->name) : a->dtype == DTYPE_STR ? 1 : -1;
}

static struct bytes bytes_of(const char *text, size_t size)
{
    return (struct bytes){(const uint8_t *)text, size};
}

static int add_string(struct safetensors_file *file, const struct output *output, struct error *err)
{
    struct planned_file *planned = &file->planned;
    const char *name = output->tensor.name;
    size_t size = output->tensor.bytes;
    struct buffer stored = {0}, text = {0};
    const char *copy = NULL;

    if (strcmp(name, SAFETENSORS_CRC_KEY) == 0 || size / 4 > LIMIT_SAFETENSORS_HEADER)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "the string \"%s\" cannot go into a safetensors header; ask for .ckpt, or "
                         "leave it out with exclude=",
                         name);
    if (buffer_reserve(&stored, size, err) == 0 &&
        output_reader_read(&planned->plan.reader, output, 0, stored.data, size, err) == 0 &&
        utf32_to_utf8(&text, (struct bytes){stored.data, size}, err) == 0)
        copy = arena_copy(&planned->set.arena, buffer_text(&text), text.size, err);
    file->metadata[file->metadata_count++] =
        (struct safetensors_pair){bytes_of(name, strlen(name)), bytes_of(copy, text.size)};
    buffer_release(&stored);
    buffer_release(&text);
    return copy ? 0 : -1;
}

/* The writer keeps the first of equal keys. */
static int collect_metadata(struct safetensors_file *file, struct error *err)
{
    struct tensor_set *set = &file->planned.set;
    size_t room = 1 + set->count - file->tensor_count + set->metadata_count;

    file->metadata = arena_alloc(&set->arena, room, sizeof *file->metadata, err);
    if (!file->metadata)
        return -1;
    if (set->for_torch)
        file->metadata[file->metadata_count++] =
            (struct safetensors_pair){bytes_of("format", strlen("format")), bytes_of("pt", 2)};
    for (size_t i = file->tensor_count; i < set->count; i++) {
        if (add_string(file, &set->outputs[i], err) < 0)
            return -1;
    }
    for (size_t i = 0; i < set->metadata_count; i++) {
        const struct file_pair *pair = &set->metadata[i];

        file->metadata[file->metadata_count++] = (struct safetensors_pair){
            bytes_of(pair->key, pair->key_size), bytes_of(pair->value, pair->value_size)};
    }
    return 0;
}

static struct tensor *list_tensors(const struct safetensors_file *file, struct error *err)
{
    struct tensor *tensors = mem_alloc(file->tensor_count, sizeof *tensors, err);

    for (size_t i = 0; tensors && i < file->tensor_count; i++)
        tensors[i] = file->planned.set.outputs[i].tensor;
    return tensors;
}

/* Writes the header over the plan's only literals. */
static int write_header(struct safetensors_file *file, uint32_t crc, struct error *err)
{
    struct buffer *header = &file->planned.plan.literals;
    struct tensor *tensors = list_tensors(file, err);
    struct safetensors_contents contents = {
        .tensors = tensors,
        .tensor_count = file->tensor_count,
        .metadata = file->metadata,
        .metadata_count = file->metadata_count,
        .has_crc = file->has_crc,
        .crc = crc,
    };
    int rc;

    if (!tensors)
        return -1;
    buffer_clear(header);
    rc = safetensors_header(header, &contents, err);
    free(tensors);
    return rc;
}

struct summing {
    const struct output *output;
    struct crc_part *part;
};

/* Deals a block of the data section out to its tensors. */
static void add_to_sums(void *context, struct bytes block)
{
    struct summing *at = context;

    while (block.size > 0) {
        size_t step = min_u64(block.size, at->output->tensor.bytes - at->part->size);

        crc_part_add(at->part, block.data, step);
        block = (struct bytes){block.data + step, block.size - step};
        if (at->part->size == at->output->tensor.bytes)
            *at = (struct summing){at->output + 1, at->part + 1};
    }
}

static int fill_crc(struct safetensors_file *file, struct error *err)
{
    struct planned_file *planned = &file->planned;
    size_t header_size = planned->plan.literals_placed;
    struct crc_part *parts = mem_alloc(file->tensor_count, sizeof *parts, err);
    struct tensor *tensors = parts ? list_tensors(file, err) : NULL;
    struct summing summing = {planned->set.outputs, parts};
    uint32_t crc = 0;
    int rc = -1;

    if (tensors &&
        planned_file_scan(planned, header_size, planned->plan.size - header_size, add_to_sums,
                          &summing, err) == 0 &&
        crc_of_safetensors(tensors, parts, file->tensor_count, &crc, err) == 0)
        rc = write_header(file, crc, err);
    assert(rc < 0 || planned->plan.literals.size == header_size);
    free(tensors);
    free(parts);
    return rc;
}

static int read_before_crc(struct byte_source *content, uint64_t offset, uint8_t *out, size_t size,
                           struct error *err)
{
    struct safetensors_file *file = (struct safetensors_file *)content;

    if (offset < file->planned.plan.literals_placed) {
        if (fill_crc(file, err) < 0)
            return -1;
        content->read = planned_file_read;
    }
    return planned_file_read(content, offset, out, size, err);
}

/* MindSpore's rule has no sum for a negative scalar, which must be said before the first byte. */
static int check_crc_exists(struct planned_file *file, const struct output *output,
                            struct error *err)
{
    struct crc_part part = {0};
    uint8_t value[sizeof(uint64_t)];
    uint32_t crc = 0;

    if (output->tensor.shape.ndim > 0 || output->tensor.bytes > sizeof value)
        return 0;
    if (output_reader_read(&file->plan.reader, output, 0, value, output->tensor.bytes, err) < 0)
        return -1;
    crc_part_add(&part, value, output->tensor.bytes);
    return crc_of_safetensors(&output->tensor, &part, 1, &crc, err);
}

static int compile(struct safetensors_file *file, struct error *err)
{
    struct planned_file *planned = &file->planned;
    struct output *outputs = planned->set.outputs;

    for (size_t i = 0; i < planned->set.count; i++) {
        if (outputs[i].tensor.dtype == DTYPE_STR)
            continue;
        if (safetensors_check_tensor(&outputs[i].tensor, err) < 0)
            return -1;
        file->tensor_count++;
    }
    /* The reader knows an output by its address, so it must forget the one that it checked last. */
    output_reader_release(&planned->plan.reader);
    qsort(outputs, planned->set.count, sizeof *outputs, compare_outputs);
    if (collect_metadata(file, err) < 0 || write_header(file, 0, err) < 0 ||
        byte_plan_add_literals(&planned->plan, err) < 0)
        return -1;
    for (size_t i = 0; i < file->tensor_count; i++) {
        if ((file->has_crc && check_crc_exists(planned, &outputs[i], err) < 0) ||
            byte_plan_add_output(&planned->plan, &outputs[i], 0, outputs[i].tensor.bytes, err) < 0)
            return -1;
    }
    if (file->has_crc)
        planned->content.read = read_before_crc;
    return planned_file_finish(planned, err);
}

int safetensors_file_open(const struct view_inputs *inputs, struct tensor_set *set,
                          struct byte_source **out, struct error *err)
{
    struct safetensors_file *file = planned_file_new(inputs, set, sizeof *file, err);

    if (!file)
        return -1;
    file->has_crc = inputs->request.crc;
    if (compile(file, err) < 0) {
        byte_source_close(&file->planned.content);
        return -1;
    }
    *out = &file->planned.content;
    return 0;
}
