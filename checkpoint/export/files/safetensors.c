/* A tensor set as a safetensors file. */
#include "formats/safetensors/safetensors.h"

#include <assert.h>
#include <string.h>

#include "base/checked.h"
#include "base/mem.h"
#include "checkpoint/export/files/files.h"
#include "checkpoint/export/planned_file.h"
#include "checkpoint/survey/mindspore.h"
#include "formats/mindspore/crc.h"
#include "formats/mindspore/utf32.h"

/* With crc=true the plan's header has a sum of zero, and a header with the real sum is read in its
 * place. That header is computed once and shared through the cache. */
struct safetensors_crc_file {
    struct wrapped_file wrapped;
    struct safetensors_contents contents;
    size_t header_size;
    struct arena arena; /* Owns the lists of `contents`. */
};

struct safetensors_crc_reader {
    struct wrapped_reader wrapped;
    struct byte_reader *header; /* NULL until it is needed. */
};

struct summing {
    const struct tensor *tensor;
    struct crc_part *part;
};

/* Deals a block of the data section out to its tensors. */
static void add_to_sums(void *context, struct bytes block)
{
    struct summing *at = context;

    while (block.size > 0) {
        size_t step = min_u64(block.size, at->tensor->bytes - at->part->size);

        crc_part_add(at->part, block.data, step);
        block = (struct bytes){block.data + step, block.size - step};
        if (at->part->size == at->tensor->bytes)
            *at = (struct summing){at->tensor + 1, at->part + 1};
    }
}

static int build_summed_header(const struct view_inputs *inputs, const void *what,
                               const struct byte_source **out, struct error *err)
{
    const struct wrapped_reader *wrapped = what;
    const struct safetensors_crc_file *file = (const void *)wrapped->reader.source;
    struct safetensors_contents contents = file->contents;
    struct crc_part *parts = mem_alloc(contents.tensor_count, sizeof *parts, err);
    struct summing summing = {contents.tensors, parts};
    struct buffer header = {0};
    int rc = -1;

    (void)inputs;
    if (parts &&
        byte_reader_scan(wrapped->inner, file->header_size,
                         file->wrapped.source.size - file->header_size, add_to_sums, &summing,
                         err) == 0 &&
        crc_of_safetensors(contents.tensors, parts, contents.tensor_count, &contents.crc, err) ==
            0 &&
        safetensors_header(&header, &contents, err) == 0)
        rc = byte_source_new_literal((struct bytes){header.data, header.size}, out, err);
    assert(rc < 0 || header.size == file->header_size);
    buffer_release(&header);
    mem_free(parts);
    return rc;
}

static int open_summed_header(struct safetensors_crc_reader *own, struct error *err)
{
    const struct byte_reader *reader = &own->wrapped.reader;
    struct digest key = cache_key("summed header", &reader->source->identity);
    const struct byte_source *header;
    int rc;

    if (byte_source_open(reader->inputs, &key, build_summed_header, own, &header, err) < 0)
        return -1;
    rc = byte_reader_open(header, reader->inputs, &own->header, err);
    byte_source_close(header);
    return rc;
}

static int read_with_crc(struct byte_reader *reader, uint64_t offset, uint8_t *out, size_t size,
                         struct error *err)
{
    size_t header_size = ((const struct safetensors_crc_file *)reader->source)->header_size;
    struct safetensors_crc_reader *own = (struct safetensors_crc_reader *)reader;
    size_t head = offset < header_size ? min_u64(size, header_size - offset) : 0;

    if (head > 0 && ((!own->header && open_summed_header(own, err) < 0) ||
                     byte_reader_read(own->header, offset, out, head, err) < 0))
        return -1;
    return wrapped_file_read(reader, offset + head, out + head, size - head, err);
}

static void stop_with_crc(struct byte_reader *reader)
{
    byte_reader_close(((struct safetensors_crc_reader *)reader)->header);
    wrapped_file_stop(reader);
}

static void release_with_crc(struct byte_source *source)
{
    arena_release(&((struct safetensors_crc_file *)source)->arena);
    wrapped_file_release(source);
}

/* A file while it is planned. */
struct safetensors_builder {
    const struct view_inputs *inputs;
    struct planned_file *file;
    struct safetensors_contents contents; /* Its tensors are in file order. */
    struct arena arena;
};

static struct bytes bytes_of(const char *text, size_t size)
{
    return (struct bytes){(const uint8_t *)text, size};
}

static int read_string(struct safetensors_builder *builder, const struct named_expr *tensor,
                       struct safetensors_pair *out, struct error *err)
{
    const char *name = tensor->name, *copy = NULL;
    size_t size = tensor->expr->type.bytes;
    struct buffer stored = {0}, text = {0};

    if (strcmp(name, SAFETENSORS_CRC_KEY) == 0 || size / 4 > LIMIT_SAFETENSORS_HEADER)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "the string \"%s\" cannot go into a safetensors header; ask for .ckpt, or "
                         "leave it out with exclude=",
                         name);
    if (buffer_reserve(&stored, size, err) == 0 &&
        tensor_reader_read_whole(builder->inputs, builder->file->set->rank, tensor, stored.data,
                                 err) == 0 &&
        utf32_to_utf8(&text, (struct bytes){stored.data, size}, err) == 0)
        copy = arena_copy(&builder->arena, buffer_text(&text), text.size, err);
    *out = (struct safetensors_pair){bytes_of(name, strlen(name)), bytes_of(copy, text.size)};
    buffer_release(&stored);
    buffer_release(&text);
    return copy ? 0 : -1;
}

/* The writer keeps the first of equal keys. */
static int collect_metadata(struct safetensors_builder *builder, struct error *err)
{
    const struct tensor_set *set = builder->file->set;
    size_t room = 1 + set->count - builder->contents.tensor_count + set->metadata_count;
    struct safetensors_pair *pairs = arena_alloc(&builder->arena, room, sizeof *pairs, err);
    size_t count = 0;

    if (!pairs)
        return -1;
    if (set->for_torch)
        pairs[count++] =
            (struct safetensors_pair){bytes_of("format", strlen("format")), bytes_of("pt", 2)};
    for (size_t i = 0; i < set->count; i++) {
        if (set->tensors[i].expr->type.dtype == DTYPE_STR &&
            read_string(builder, &set->tensors[i], &pairs[count++], err) < 0)
            return -1;
    }
    for (size_t i = 0; i < set->metadata_count; i++) {
        const struct file_pair *pair = &set->metadata[i];

        pairs[count++] = (struct safetensors_pair){bytes_of(pair->key, pair->key_size),
                                                   bytes_of(pair->value, pair->value_size)};
    }
    builder->contents.metadata = pairs;
    builder->contents.metadata_count = count;
    return 0;
}

static int compare_for_file(const void *left, const void *right)
{
    struct tensor a = named_expr_tensor(*(const struct named_expr *const *)left);
    struct tensor b = named_expr_tensor(*(const struct named_expr *const *)right);

    return safetensors_compare(&a, &b);
}

/* Fills `order`, and the list of `contents`, with all tensors but strings. */
static int order_tensors(struct safetensors_builder *builder, const struct named_expr **order,
                         struct error *err)
{
    const struct tensor_set *set = builder->file->set;
    struct tensor *tensors = arena_alloc(&builder->arena, set->count, sizeof *tensors, err);
    size_t count = 0;

    if (!tensors)
        return -1;
    for (size_t i = 0; i < set->count; i++) {
        struct tensor tensor = named_expr_tensor(&set->tensors[i]);

        if (tensor.dtype == DTYPE_STR)
            continue;
        if (safetensors_check_tensor(&tensor, err) < 0)
            return -1;
        order[count++] = &set->tensors[i];
    }
    qsort((void *)order, count, sizeof(const struct named_expr *), compare_for_file);
    for (size_t i = 0; i < count; i++)
        tensors[i] = named_expr_tensor(order[i]);
    builder->contents.tensors = tensors;
    builder->contents.tensor_count = count;
    return 0;
}

/* MindSpore's rule has no sum for a negative scalar, which must be said before the first byte. */
static int check_crc_exists(const struct safetensors_builder *builder,
                            const struct named_expr *named, struct error *err)
{
    struct tensor tensor = named_expr_tensor(named);
    struct crc_part part = {0};
    uint8_t value[sizeof(uint64_t)];
    uint32_t crc = 0;

    if (tensor.shape.ndim > 0 || tensor.bytes > sizeof value)
        return 0;
    if (tensor_reader_read_whole(builder->inputs, builder->file->set->rank, named, value, err) < 0)
        return -1;
    crc_part_add(&part, value, tensor.bytes);
    return crc_of_safetensors(&tensor, &part, 1, &crc, err);
}

static int compile(struct safetensors_builder *builder, struct error *err)
{
    struct byte_plan *plan = &builder->file->plan;
    const struct named_expr **order = arena_alloc(&builder->arena, builder->file->set->count,
                                                  sizeof(const struct named_expr *), err);

    if (!order || order_tensors(builder, order, err) < 0 || collect_metadata(builder, err) < 0 ||
        safetensors_header(&plan->literals, &builder->contents, err) < 0 ||
        byte_plan_add_literals(plan, err) < 0)
        return -1;
    for (size_t i = 0; i < builder->contents.tensor_count; i++) {
        if ((builder->contents.has_crc && check_crc_exists(builder, order[i], err) < 0) ||
            byte_plan_add_tensor(plan, order[i], 0, order[i]->expr->type.bytes, err) < 0)
            return -1;
    }
    planned_file_finish(builder->file);
    return 0;
}

/* Takes over the builder's arena. */
static const struct byte_source *add_crc(struct safetensors_builder *builder, struct error *err)
{
    static const struct byte_source_ops ops = {sizeof(struct safetensors_crc_reader),
                                               wrapped_file_start, read_with_crc, stop_with_crc,
                                               release_with_crc};
    struct safetensors_crc_file *file =
        wrapped_file_new(&ops, sizeof *file, &builder->file->source, err);

    if (!file)
        return NULL;
    file->contents = builder->contents;
    file->header_size = builder->file->plan.literals.size;
    file->arena = builder->arena;
    file->wrapped.source.cached.bytes += file->arena.bytes;
    builder->arena = (struct arena){0};
    return &file->wrapped.source;
}

/* An upload forgives a unified part a wrong sum, unless that sum is marked. */
static bool is_unified_part(const struct view_inputs *inputs, const struct tensor_set *set)
{
    const struct leaf *leaf = set->count > 0 ? leaf_first(set->tensors->expr) : NULL;

    return inputs->request.pack == VIEW_PACK_UNIFIED ||
           (leaf && !leaf->model && mindspore_is_unified_part(leaf->piece.file->path));
}

int safetensors_file_new(const struct view_inputs *inputs, const struct tensor_set *set,
                         const struct byte_source **out, struct error *err)
{
    struct safetensors_builder builder = {
        .inputs = inputs,
        .contents = {.has_crc = inputs->request.crc, .marks_crc = is_unified_part(inputs, set)},
    };
    const struct byte_source *source = NULL;

    if (planned_file_new(set, &builder.file, err) < 0)
        return -1;
    if (compile(&builder, err) == 0)
        source = builder.contents.has_crc ? add_crc(&builder, err)
                                          : byte_source_retain(&builder.file->source);
    arena_release(&builder.arena);
    byte_source_close(&builder.file->source);
    if (!source)
        return -1;
    *out = source;
    return 0;
}
