#include "checkpoint/model/builder.h"

#include <assert.h>
#include <malloc.h>
#include <string.h>

#include "base/limits.h"
#include "base/mem.h"
#include "base/text.h"
#include "layouts/source.h"

enum { TRIM_PIECES = 1 << 18, PREFETCH_TENSORS = 12 };

/* A builder takes four times the memory of its model, and glibc keeps small blocks that were
 * freed unless it is asked to return them. */
static void return_free_memory(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

/* Whether a table is saved whole or as its changes does not alter how its records are read. */
static uint32_t form_flags(const struct tensor *tensor)
{
    return tensor->flags & ~(uint32_t)TENSOR_INCREMENTAL;
}

static bool has_form(const struct tensor *tensor, const struct tensor *form)
{
    return tensor->dtype == form->dtype && form_flags(tensor) == form->flags &&
           tensor->bytes == form->bytes && shape_equal(tensor->shape, form->shape);
}

int model_builder_form(struct model_builder *builder, const struct tensor *tensor, uint32_t *out,
                       struct error *err)
{
    enum { HEAD = 3 };
    uint64_t key[HEAD + LIMIT_DIMS] = {tensor->dtype, form_flags(tensor), tensor->bytes};
    size_t size = (HEAD + tensor->shape.ndim) * sizeof *key, index = builder->form_count;

    for (uint32_t i = 0; i < tensor->shape.ndim; i++)
        key[HEAD + i] = tensor->shape.dims[i];
    if (!table_get(&builder->by_form, key, size, &index)) {
        const uint64_t *copy = arena_copy(&builder->arena, key, size, err);

        if (!copy ||
            mem_reserve(&builder->forms, &builder->form_capacity, index + 1, sizeof *builder->forms,
                        err) < 0 ||
            table_put(&builder->by_form, copy, size, index, err) < 0)
            return -1;
        builder->forms[builder->form_count++] = (struct tensor){
            .shape = {tensor->shape.ndim, copy + HEAD},
            .bytes = tensor->bytes,
            .dtype = tensor->dtype,
            .flags = form_flags(tensor),
        };
    }
    *out = (uint32_t)index;
    return 0;
}

static int add_tensor(struct model_builder *builder, const char *name, struct error *err)
{
    const char *copy;

    if (builder->tensor_count == LIMIT_TENSORS)
        return error_set(err, ERROR_TOO_LARGE, "a version may hold at most %d tensors",
                         LIMIT_TENSORS);
    copy = arena_strdup(&builder->kept, name, err);
    if (!copy ||
        mem_reserve(&builder->tensors, &builder->tensor_capacity, builder->tensor_count + 1,
                    sizeof *builder->tensors, err) < 0 ||
        table_put_text(&builder->by_name, copy, builder->tensor_count, err) < 0)
        return -1;
    builder->tensors[builder->tensor_count++] = (struct builder_tensor){.name = copy};
    return 0;
}

struct builder_tensor *model_builder_tensor(struct model_builder *builder, const char *name,
                                            struct error *err)
{
    size_t index = builder->next_tensor;

    if ((index >= builder->tensor_count || strcmp(builder->tensors[index].name, name) != 0) &&
        !table_get_text(&builder->by_name, name, &index)) {
        index = builder->tensor_count;
        if (add_tensor(builder, name, err) < 0)
            return NULL;
    }
    builder->next_tensor = index + 1;
    return &builder->tensors[index];
}

/* Most tensors have one piece, so the room starts at one. */
static int append_piece(struct builder_tensor *tensor, const struct builder_piece *piece,
                        struct error *err)
{
    if (!tensor->pieces || tensor->count == tensor->capacity) {
        uint32_t capacity = tensor->capacity ? 2 * tensor->capacity : 1;
        struct builder_piece *pieces = mem_resize(tensor->pieces, capacity, sizeof *pieces, err);

        if (!pieces)
            return -1;
        tensor->pieces = pieces;
        tensor->capacity = capacity;
    }
    tensor->pieces[tensor->count++] = *piece;
    return 0;
}

/* Equal bytes leave nothing to choose: MindSpore's optimizer file repeats the network's weights. */
static int check_repeat(const struct model_builder *builder, const char *name,
                        const struct builder_piece *first, const struct builder_piece *second,
                        struct error *err)
{
    bool equal =
        first->form == second->form && !memcmp(first->digest, second->digest, BUILDER_DIGEST_SIZE);

    if (equal && (!builder->of_shards || tensor_is_value(&builder->forms[first->form])))
        return 0;
    return error_set_code(err, CODE_DUPLICATE_TENSOR,
                          "tensor '%s' is in both %s and %s%s, and no index says which counts; "
                          "choose the files with files=GLOB or, if they are different ranks', "
                          "upload them into rank_N folders",
                          name, builder->files[first->file].path, builder->files[second->file].path,
                          equal || first->is_view || second->is_view ? "" : " with other values");
}

/* Where the piece that follows some tensors later will probably go; NULL if that is not known. */
static const struct builder_piece *upcoming_piece(const struct model_builder *builder)
{
    size_t index = builder->next_tensor + PREFETCH_TENSORS;

    if (index >= builder->tensor_count || builder->tensors[index].count == 0)
        return NULL;
    return builder->tensors[index].pieces + builder->tensors[index].count;
}

static int add_piece(struct model_builder *builder, const char *name, const struct piece *from,
                     struct error *err)
{
    struct builder_piece piece = {.location = from->location,
                                  .is_view = from->is_view,
                                  .file = (uint32_t)builder->file_count - 1};
    struct builder_tensor *tensor = model_builder_tensor(builder, name, err);
    const struct builder_piece *last, *upcoming = upcoming_piece(builder);

    if (!tensor)
        return -1;
    /* Each tensor's pieces lie apart, so every piece of a file would wait for memory. */
    if (upcoming) {
        __builtin_prefetch(&upcoming[-1].file);
        __builtin_prefetch((const char *)upcoming + offsetof(struct builder_piece, is_view), 1);
    }
    memcpy(piece.digest, from->digest.bytes, sizeof piece.digest);
    last = tensor->count ? &tensor->pieces[tensor->count - 1] : NULL;
    if (last && has_form(&from->tensor, &builder->forms[last->form]))
        piece.form = last->form;
    else if (model_builder_form(builder, &from->tensor, &piece.form, err) < 0)
        return -1;
    if (last && builder->files[last->file].rank == builder->files[piece.file].rank)
        return check_repeat(builder, name, last, &piece, err);
    /* A value that the ranks have too; theirs count. */
    if (last && builder->files[piece.file].rank == RANK_NONE)
        return 0;
    if (from->strides &&
        !(piece.strides = arena_copy(&builder->kept, from->strides,
                                     from->tensor.shape.ndim * sizeof *from->strides, err)))
        return -1;
    tensor->incremental |= (from->tensor.flags & TENSOR_INCREMENTAL) != 0;
    return append_piece(tensor, &piece, err);
}

static bool describes_one_file(const struct model_builder *builder, const struct file_pair *pair)
{
    return strcmp(pair->key, "crc_num") == 0 || strcmp(pair->key, "remove_redundancy") == 0 ||
           text_starts_with(pair->key, "DCP_") ||
           (strcmp(pair->value, "Int4") == 0 && table_get_text(&builder->by_name, pair->key, NULL));
}

static int add_metadata(struct model_builder *builder, const struct file_pair *pair,
                        struct error *err)
{
    struct file_pair copy = *pair;
    size_t index;

    if (table_get(&builder->by_key, pair->key, pair->key_size, &index)) {
        struct builder_pair *known = &builder->metadata[index];

        known->disputed |= known->pair.value_size != pair->value_size ||
                           memcmp(known->pair.value, pair->value, pair->value_size) != 0;
        return 0;
    }
    copy.key = arena_copy(&builder->kept, pair->key, pair->key_size, err);
    copy.value = arena_copy(&builder->kept, pair->value, pair->value_size, err);
    if (!copy.key || !copy.value ||
        mem_reserve(&builder->metadata, &builder->metadata_capacity, builder->metadata_count + 1,
                    sizeof *builder->metadata, err) < 0 ||
        table_put(&builder->by_key, copy.key, copy.key_size, builder->metadata_count, err) < 0)
        return -1;
    builder->metadata[builder->metadata_count++] = (struct builder_pair){copy, false};
    return 0;
}

int model_builder_file(struct model_builder *builder, const struct model_source *source,
                       int64_t seq, const struct file_record *record, struct error *err)
{
    struct model_file file = {.seq = seq, .rank = source->rank, .kind = record->kind};
    size_t count = builder->file_count;

    assert(count == 0 || (uint64_t)builder->files[count - 1].rank <= (uint64_t)source->rank);
    file.path = arena_strdup(&builder->kept, source->path, err);
    if (!file.path || file_map_copy(&record->map, &builder->kept, &file.map, err) < 0 ||
        mem_reserve(&builder->files, &builder->file_capacity, count + 1, sizeof file, err) < 0)
        return -1;
    builder->files[count] = file;
    builder->file_count++;
    return 0;
}

int model_builder_add(struct model_builder *builder, const struct model_source *source, int64_t seq,
                      const struct file_record *record, struct error *err)
{
    bool renames = source->rank != RANK_NONE && layout_renames(builder->layout);
    struct arena names = {0};
    size_t skipped = 0;
    int rc = model_builder_file(builder, source, seq, record, err);

    builder->next_tensor = 0;
    for (size_t i = 0; rc == 0 && i < record->piece_count; i++) {
        const char *name = record->pieces[i].tensor.name;

        if (skipped < source->skipped_count && source->skipped[skipped] == i) {
            skipped++;
            continue;
        }
        if (renames && layout_global_name(builder->layout, (uint32_t)source->rank, name, &names,
                                          &name, err) < 0)
            rc = error_wrap(err, "%s", source->path);
        else
            rc = add_piece(builder, name, &record->pieces[i], err);
    }
    for (size_t i = 0; rc == 0 && i < record->metadata_count; i++) {
        if (!describes_one_file(builder, &record->metadata[i]))
            rc = add_metadata(builder, &record->metadata[i], err);
    }
    arena_release(&names);
    return rc;
}

struct shape model_builder_layout_shape(const struct tensor *form)
{
    return form->dtype == DTYPE_STR || tensor_is_opaque(form) ? (struct shape){0} : form->shape;
}

int model_builder_fit(struct model_builder *builder, uint32_t job_ranks, struct error *err)
{
    struct tensor *samples = mem_alloc(builder->tensor_count, sizeof *samples, err);
    struct layout_job job = {job_ranks, samples, builder->tensor_count};
    int rc;

    if (!samples)
        return -1;
    for (size_t i = 0; i < builder->tensor_count; i++) {
        samples[i].name = builder->tensors[i].name;
        samples[i].shape =
            model_builder_layout_shape(&builder->forms[builder->tensors[i].pieces[0].form]);
    }
    if (job_ranks == 0 && layout_kind(builder->layout) == LAYOUT_REPLICATED) {
        job.ranks = 1;
        for (size_t i = 0; i < builder->file_count && builder->files[i].rank != RANK_NONE; i++)
            job.ranks = (uint32_t)builder->files[i].rank + 1;
    }
    rc = layout_fit(builder->layout, &job, err);
    mem_free(samples);
    return rc;
}

void model_builder_release(struct model_builder *builder)
{
    size_t piece_count = 0;

    for (size_t i = 0; i < builder->tensor_count; i++) {
        piece_count += builder->tensors[i].count;
        mem_free(builder->tensors[i].pieces);
    }
    layout_free(builder->layout);
    arena_release(&builder->kept);
    arena_release(&builder->arena);
    mem_free(builder->files);
    mem_free(builder->tensors);
    mem_free(builder->forms);
    mem_free(builder->metadata);
    table_release(&builder->by_name);
    table_release(&builder->by_form);
    table_release(&builder->by_key);
    *builder = (struct model_builder){0};
    if (piece_count >= TRIM_PIECES)
        return_free_memory();
}
