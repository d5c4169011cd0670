#include "checkpoint/export/patch/patch.h"

#include <inttypes.h>
#include <string.h>

#include "base/account.h"
#include "base/checked.h"
#include "base/json.h"
#include "base/mem.h"
#include "base/metrics.h"
#include "checkpoint/plan/compare.h"
#include "formats/safetensors/safetensors.h"
#include "reshard/sparse.h"

enum { RECORDS_READ = 48 << 10 };

/* A part of the file. It ends where the next one starts. */
struct patch_segment {
    uint64_t start;
    const struct scratch_file *file; /* NULL for bytes of the new side. */
    uint64_t at;
    /* Unless these are 0, the segment is the `width` bytes at `field` of each record. */
    uint8_t record_size, field, width;
};

struct patch_entry {
    struct tensor tensor;
    struct patch_segment segment;
};

struct patch_builder {
    const struct patch_side *now, *before;
    struct patch_tensor *tensors;
    struct patch_entry *entries;
    struct safetensors_pair *metadata;
    size_t tensor_count, entry_count, metadata_count;
    json_t *removed;
    struct buffer header;
    struct arena arena;
};

/* A view's strings are in its header and not among its tensors, so a patch leaves them out. */
static bool is_listed(const struct named_expr *tensor)
{
    return tensor && tensor->expr->type.dtype != DTYPE_STR;
}

static int pair_tensors(struct patch_builder *builder, struct error *err)
{
    const struct tensor_set *now = builder->now->set, *before = builder->before->set;
    uint64_t now_at = 0, before_at = 0;
    size_t next = 0;

    builder->tensors = arena_alloc(&builder->arena, now->count, sizeof *builder->tensors, err);
    if (!builder->tensors)
        return -1;
    for (size_t i = 0; i < now->count; now_at += now->tensors[i++].expr->type.bytes) {
        const struct named_expr *tensor = &now->tensors[i];
        const struct named_expr *old = tensor_set_find(before, tensor->name);
        struct tensor type = named_expr_tensor(tensor);

        if (!is_listed(tensor))
            continue;
        if (safetensors_check_tensor(&type, err) < 0)
            return -1;
        while (old && &before->tensors[next] < old)
            before_at += before->tensors[next++].expr->type.bytes;
        builder->tensors[builder->tensor_count++] = (struct patch_tensor){
            .now = tensor,
            .before = old && compare_types(&type, &old->expr->type) ? old->expr : NULL,
            .now_at = now_at,
            .before_at = before_at,
        };
    }
    for (const struct named_expr *old = before->tensors; old < before->tensors + before->count;
         old++) {
        if (is_listed(old) && !is_listed(tensor_set_find(now, old->name)))
            json_push(&builder->removed, json_string(old->name));
    }
    return 0;
}

static int add_entry(struct patch_builder *builder, const char *kind, struct tensor tensor,
                     struct patch_segment segment, struct error *err)
{
    tensor.name = arena_format(&builder->arena, err, "%s/%s", kind, tensor.name);
    builder->entries[builder->entry_count++] = (struct patch_entry){tensor, segment};
    return tensor.name ? 0 : -1;
}

/* A NULL text is a failure that is already in `err`. */
static int add_metadata(struct patch_builder *builder, const char *key, const char *value)
{
    if (!key || !value)
        return -1;
    builder->metadata[builder->metadata_count++] = (struct safetensors_pair){
        {(const uint8_t *)key, strlen(key)}, {(const uint8_t *)value, strlen(value)}};
    return 0;
}

static int add_sparse(struct patch_builder *builder, const struct patch_tensor *changed,
                      struct error *err)
{
    static const enum dtype gap_types[] = {
        [1] = DTYPE_U8, [2] = DTYPE_U16, [4] = DTYPE_U32, [8] = DTYPE_U64};
    const char *name = changed->now->name;
    enum dtype dtype = changed->now->expr->type.dtype;
    uint8_t gap = changed->gap_size, value = (uint8_t)(dtype_bits(dtype) / 8);
    uint8_t record = (uint8_t)(changed->stored_gap_size + value);
    struct shape shape = {1, &changed->count};
    struct patch_segment gaps = {0, changed->file, changed->records_at, record, 0, gap};
    struct patch_segment values = gaps;

    values.field = changed->stored_gap_size;
    values.width = value;
    if (add_entry(builder, "gaps",
                  (struct tensor){name, shape, changed->count * gap, gap_types[gap], 0}, gaps,
                  err) < 0 ||
        add_entry(builder, "values", (struct tensor){name, shape, changed->count * value, dtype, 0},
                  values, err) < 0)
        return -1;
    return add_metadata(builder, arena_format(&builder->arena, err, "crc32/%s", name),
                        arena_format(&builder->arena, err, "%" PRIu32, changed->crc));
}

static int compare_entries(const void *a, const void *b)
{
    return safetensors_compare(&((const struct patch_entry *)a)->tensor,
                               &((const struct patch_entry *)b)->tensor);
}

static int list_entries(struct patch_builder *builder, struct error *err)
{
    size_t count = builder->tensor_count;
    struct buffer removed = {0};
    const char *text = NULL;

    if (json_append(&removed, builder->removed, err) == 0)
        text = arena_strdup(&builder->arena, buffer_text(&removed), err);
    buffer_release(&removed);
    builder->entries = arena_alloc(&builder->arena, 2 * count, sizeof *builder->entries, err);
    builder->metadata = arena_alloc(&builder->arena, 3 + count, sizeof *builder->metadata, err);
    if (!builder->entries || !builder->metadata ||
        add_metadata(builder, "from", builder->before->inputs->version->row.id) < 0 ||
        add_metadata(builder, "to", builder->now->inputs->version->row.id) < 0 ||
        add_metadata(builder, "removed", text) < 0)
        return -1;
    for (const struct patch_tensor *at = builder->tensors; at < builder->tensors + count; at++) {
        if ((at->form == PATCH_SPARSE && add_sparse(builder, at, err) < 0) ||
            (at->form == PATCH_WHOLE &&
             add_entry(builder, "whole", named_expr_tensor(at->now),
                       (struct patch_segment){.at = at->now_at}, err) < 0))
            return -1;
    }
    qsort(builder->entries, builder->entry_count, sizeof *builder->entries, compare_entries);
    return 0;
}

static int write_header(struct patch_builder *builder, struct error *err)
{
    struct tensor *tensors =
        arena_alloc(&builder->arena, builder->entry_count, sizeof *tensors, err);
    const struct safetensors_contents contents = {.tensors = tensors,
                                                  .tensor_count = builder->entry_count,
                                                  .metadata = builder->metadata,
                                                  .metadata_count = builder->metadata_count};

    if (!tensors)
        return -1;
    for (size_t i = 0; i < builder->entry_count; i++)
        tensors[i] = builder->entries[i].tensor;
    return safetensors_header(&builder->header, &contents, err);
}

/* Neighbours in the new side become one segment, so that reading ahead goes on across them. */
static void add_segment(struct patch *patch, struct patch_segment segment, uint64_t size)
{
    const struct patch_segment *last =
        patch->segment_count ? &patch->segments[patch->segment_count - 1] : NULL;
    bool continues =
        last && !last->file && !segment.file && segment.at - last->at == patch->size - last->start;

    segment.start = patch->size;
    if (size > 0 && !continues)
        patch->segments[patch->segment_count++] = segment;
    patch->size += size;
}

static int lay_out(struct patch_builder *builder, struct patch *patch, struct error *err)
{
    struct buffer *header = &builder->header;
    struct scratch_file *file = patch->files[0];
    struct hasher hasher;

    patch->segments = mem_alloc(1 + builder->entry_count, sizeof *patch->segments, err);
    if (!patch->segments)
        return -1;
    patch->memory_bytes = (1 + builder->entry_count) * sizeof *patch->segments;
    add_segment(patch, (struct patch_segment){.file = file, .at = scratch_file_size(file)},
                header->size);
    for (size_t i = 0; i < builder->entry_count; i++)
        add_segment(patch, builder->entries[i].segment, builder->entries[i].tensor.bytes);
    hasher_init(&hasher);
    hasher_add_text(&hasher, "patch");
    hasher_add(&hasher, &builder->now->bytes->identity, sizeof(struct digest));
    hasher_add(&hasher, &builder->before->bytes->identity, sizeof(struct digest));
    hasher_add(&hasher, header->data, header->size);
    patch->identity = hasher_finish(&hasher);
    if (scratch_file_append(file, header->data, header->size, err) < 0)
        return -1;
    for (size_t i = 0; i < PATCH_THREADS && patch->files[i]; i++)
        patch->disk_bytes += scratch_file_size(patch->files[i]);
    return 0;
}

int patch_new(const struct patch_side *now, const struct patch_side *before, struct patch **out,
              struct error *err)
{
    struct patch_builder builder = {.now = now, .before = before, .removed = json_array()};
    struct patch *patch = mem_alloc(1, sizeof *patch, err);
    int rc = -1;

    if (patch && pair_tensors(&builder, err) == 0 &&
        patch_compare(now, before, builder.tensors, builder.tensor_count, patch->files, err) == 0 &&
        list_entries(&builder, err) == 0 && write_header(&builder, err) == 0)
        rc = lay_out(&builder, patch, err);
    json_decref(builder.removed);
    buffer_release(&builder.header);
    arena_release(&builder.arena);
    if (rc < 0) {
        patch_free(patch);
        return -1;
    }
    patch->budget = now->inputs->store->budget;
    account_hand_over(patch->budget, patch->memory_bytes);
    metrics_add(COUNTER_PATCHES, 1);
    *out = patch;
    return 0;
}

void patch_free(struct patch *patch)
{
    if (!patch)
        return;
    for (size_t i = 0; i < PATCH_THREADS; i++)
        scratch_file_close(patch->files[i]);
    if (patch->budget)
        budget_refund(patch->budget, patch->memory_bytes);
    free(patch->segments);
    free(patch);
}

static int read_fields(const struct patch_segment *segment, uint64_t offset, uint8_t *out,
                       size_t size, struct error *err)
{
    uint8_t records[RECORDS_READ];

    for (size_t done = 0, step; done < size; done += step) {
        uint64_t first = (offset + done) / segment->width;
        size_t skipped = (offset + done) % segment->width;
        size_t count = min_u64((skipped + size - done + segment->width - 1) / segment->width,
                               sizeof records / segment->record_size);

        if (scratch_file_read(segment->file, segment->at + first * segment->record_size, records,
                              count * segment->record_size, err) < 0)
            return -1;
        sparse_pick(records + segment->field, segment->record_size, segment->width, count, records);
        step = min_u64(size - done, count * segment->width - skipped);
        memcpy(out + done, records + skipped, step);
    }
    return 0;
}

static size_t find_segment(const struct patch *patch, uint64_t offset)
{
    size_t low = 0, high = patch->segment_count;

    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        *(patch->segments[middle].start <= offset ? &low : &high) = middle;
    }
    return low;
}

int patch_read(const struct patch *patch, struct byte_reader *tensors, uint64_t offset,
               uint8_t *out, size_t size, struct error *err)
{
    for (size_t index = find_segment(patch, offset); size > 0; index++) {
        const struct patch_segment *segment = &patch->segments[index];
        uint64_t end = index + 1 < patch->segment_count ? segment[1].start : patch->size;
        uint64_t from = offset - segment->start;
        size_t step = min_u64(size, end - offset);
        int rc;

        if (segment->width) {
            rc = read_fields(segment, from, out, step, err);
        } else if (segment->file) {
            rc = scratch_file_read(segment->file, segment->at + from, out, step, err);
        } else {
            tensors->end = segment->at + end - segment->start;
            rc = byte_reader_read(tensors, segment->at + from, out, step, err);
        }
        if (rc < 0)
            return -1;
        offset += step;
        out += step;
        size -= step;
    }
    return 0;
}
