#include "checkpoint/model/builder.h"

#include <assert.h>
#include <malloc.h>
#include <string.h>

#include "base/limits.h"
#include "base/mem.h"
#include "base/text.h"
#include "layouts/source.h"

enum { TRIM_PIECES = 1 << 18 };

/* A draft is four times its model, and glibc keeps freed small blocks unless it is asked. */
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

static int find_form(struct draft *draft, const struct tensor *tensor, uint32_t *out,
                     struct error *err)
{
    enum { HEAD = 3 };
    uint64_t key[HEAD + LIMIT_DIMS] = {tensor->dtype, form_flags(tensor), tensor->bytes};
    size_t size = (HEAD + tensor->shape.ndim) * sizeof *key, index = draft->form_count;

    for (uint32_t i = 0; i < tensor->shape.ndim; i++)
        key[HEAD + i] = tensor->shape.dims[i];
    if (!table_get(&draft->by_form, key, size, &index)) {
        const uint64_t *copy = arena_copy(&draft->arena, key, size, err);

        if (!copy ||
            mem_reserve(&draft->forms, &draft->form_capacity, index + 1, sizeof *draft->forms,
                        err) < 0 ||
            table_put(&draft->by_form, copy, size, index, err) < 0)
            return -1;
        draft->forms[draft->form_count++] = (struct tensor){
            .shape = {tensor->shape.ndim, copy + HEAD},
            .bytes = tensor->bytes,
            .dtype = tensor->dtype,
            .flags = form_flags(tensor),
        };
    }
    *out = (uint32_t)index;
    return 0;
}

static int add_tensor(struct draft *draft, const char *name, struct error *err)
{
    const char *copy;

    if (draft->tensor_count == LIMIT_TENSORS)
        return error_set(err, ERROR_TOO_LARGE, "a version may hold at most %d tensors",
                         LIMIT_TENSORS);
    copy = arena_strdup(&draft->kept, name, err);
    if (!copy ||
        mem_reserve(&draft->tensors, &draft->tensor_capacity, draft->tensor_count + 1,
                    sizeof *draft->tensors, err) < 0 ||
        table_put_text(&draft->by_name, copy, draft->tensor_count, err) < 0)
        return -1;
    draft->tensors[draft->tensor_count++] = (struct draft_tensor){.name = copy};
    return 0;
}

static struct draft_tensor *find_tensor(struct draft *draft, const char *name, struct error *err)
{
    size_t index = draft->next_tensor;

    if ((index >= draft->tensor_count || strcmp(draft->tensors[index].name, name) != 0) &&
        !table_get_text(&draft->by_name, name, &index)) {
        index = draft->tensor_count;
        if (add_tensor(draft, name, err) < 0)
            return NULL;
    }
    draft->next_tensor = index + 1;
    return &draft->tensors[index];
}

/* Most tensors have one piece, so the room starts at one. */
static int append_piece(struct draft_tensor *tensor, const struct draft_piece *piece,
                        struct error *err)
{
    if (!tensor->pieces || tensor->count == tensor->capacity) {
        uint32_t capacity = tensor->capacity ? 2 * tensor->capacity : 1;
        struct draft_piece *pieces = mem_resize(tensor->pieces, capacity, sizeof *pieces, err);

        if (!pieces)
            return -1;
        tensor->pieces = pieces;
        tensor->capacity = capacity;
    }
    tensor->pieces[tensor->count++] = *piece;
    return 0;
}

/* Files of one format in one folder are taken for the shards of one model, which repeat nothing.
 * Jobs also save a model again, without its optimizer or in another format. */
static bool may_be_second_copy(const struct draft *draft, uint32_t first, uint32_t second)
{
    const struct model_file *a = &draft->files[first], *b = &draft->files[second];
    size_t folder = (size_t)(text_base_name(a->path) - a->path);

    return a->kind != b->kind ||
           digest_equal(&draft->file_digests[first], &draft->file_digests[second]) ||
           (size_t)(text_base_name(b->path) - b->path) != folder ||
           memcmp(a->path, b->path, folder) != 0;
}

static int check_repeat(const struct draft *draft, const char *name,
                        const struct draft_piece *first, const struct draft_piece *second,
                        struct error *err)
{
    bool equal =
        first->form == second->form && !memcmp(first->digest, second->digest, DRAFT_DIGEST_SIZE);

    if (equal && (tensor_is_value(&draft->forms[first->form]) ||
                  may_be_second_copy(draft, first->file, second->file)))
        return 0;
    return error_set_code(err, ERROR_CONFLICT, "duplicate_tensor",
                          "tensor '%s' is in both %s and %s%s, and no index says which counts; "
                          "choose the files with files=GLOB or, if they are different ranks', "
                          "upload them into rank_N folders",
                          name, draft->files[first->file].path, draft->files[second->file].path,
                          equal ? "" : " with other values");
}

static int add_piece(struct draft *draft, const char *name, const struct piece *from,
                     struct error *err)
{
    struct draft_piece piece = {.location = from->location,
                                .file = (uint32_t)draft->file_count - 1};
    struct draft_tensor *tensor = find_tensor(draft, name, err);
    const struct draft_piece *last;

    if (!tensor)
        return -1;
    memcpy(piece.digest, from->digest.bytes, sizeof piece.digest);
    last = tensor->count ? &tensor->pieces[tensor->count - 1] : NULL;
    if (last && has_form(&from->tensor, &draft->forms[last->form]))
        piece.form = last->form;
    else if (find_form(draft, &from->tensor, &piece.form, err) < 0)
        return -1;
    if (last && draft->files[last->file].rank == draft->files[piece.file].rank)
        return check_repeat(draft, name, last, &piece, err);
    /* A value that the ranks have too; theirs count. */
    if (last && draft->files[piece.file].rank == RANK_NONE)
        return 0;
    tensor->incremental |= (from->tensor.flags & TENSOR_INCREMENTAL) != 0;
    return append_piece(tensor, &piece, err);
}

static bool describes_one_file(const struct draft *draft, const struct file_pair *pair)
{
    return strcmp(pair->key, "crc_num") == 0 || strcmp(pair->key, "remove_redundancy") == 0 ||
           text_starts_with(pair->key, "DCP_") ||
           (strcmp(pair->value, "Int4") == 0 && table_get_text(&draft->by_name, pair->key, NULL));
}

static int add_metadata(struct draft *draft, const struct file_pair *pair, struct error *err)
{
    struct file_pair copy = *pair;
    size_t index;

    if (table_get(&draft->by_key, pair->key, pair->key_size, &index)) {
        struct draft_pair *known = &draft->metadata[index];

        known->disputed |= known->pair.value_size != pair->value_size ||
                           memcmp(known->pair.value, pair->value, pair->value_size) != 0;
        return 0;
    }
    copy.key = arena_copy(&draft->kept, pair->key, pair->key_size, err);
    copy.value = arena_copy(&draft->kept, pair->value, pair->value_size, err);
    if (!copy.key || !copy.value ||
        mem_reserve(&draft->metadata, &draft->metadata_capacity, draft->metadata_count + 1,
                    sizeof *draft->metadata, err) < 0 ||
        table_put(&draft->by_key, copy.key, copy.key_size, draft->metadata_count, err) < 0)
        return -1;
    draft->metadata[draft->metadata_count++] = (struct draft_pair){copy, false};
    return 0;
}

static int add_file(struct draft *draft, const struct version_source *source, int64_t seq,
                    const struct file_record *record, struct error *err)
{
    struct model_file file = {.seq = seq, .rank = source->rank, .kind = record->kind};
    size_t count = draft->file_count;

    assert(count == 0 || (uint64_t)draft->files[count - 1].rank <= (uint64_t)source->rank);
    file.path = arena_strdup(&draft->kept, source->path, err);
    if (!file.path || file_map_copy(&record->map, &draft->kept, &file.map, err) < 0 ||
        mem_reserve(&draft->files, &draft->file_capacity, count + 1, sizeof file, err) < 0 ||
        mem_reserve(&draft->file_digests, &draft->digest_capacity, count + 1,
                    sizeof *draft->file_digests, err) < 0)
        return -1;
    draft->files[count] = file;
    draft->file_digests[count] = file_record_digest(record);
    draft->file_count++;
    return 0;
}

int draft_add(struct draft *draft, const struct version_source *source, int64_t seq,
              const struct file_record *record, struct error *err)
{
    bool renames = source->rank != RANK_NONE && layout_renames(draft->layout);
    struct arena names = {0};
    size_t skipped = 0;
    int rc = add_file(draft, source, seq, record, err);

    draft->next_tensor = 0;
    for (size_t i = 0; rc == 0 && i < record->piece_count; i++) {
        const char *name = record->pieces[i].tensor.name;

        if (skipped < source->skipped_count && source->skipped[skipped] == i) {
            skipped++;
            continue;
        }
        if (renames &&
            layout_global_name(draft->layout, (uint32_t)source->rank, name, &names, &name, err) < 0)
            rc = error_wrap(err, "%s", source->path);
        else
            rc = add_piece(draft, name, &record->pieces[i], err);
    }
    for (size_t i = 0; rc == 0 && i < record->metadata_count; i++) {
        if (!describes_one_file(draft, &record->metadata[i]))
            rc = add_metadata(draft, &record->metadata[i], err);
    }
    arena_release(&names);
    return rc;
}

const char *draft_find_repeated(const struct draft *draft, const struct file_record *record)
{
    for (size_t i = 0; i < record->piece_count; i++) {
        const struct tensor *tensor = &record->pieces[i].tensor;
        size_t index;

        if (!tensor_is_value(tensor) && table_get_text(&draft->by_name, tensor->name, &index) &&
            draft->files[draft->tensors[index].pieces[0].file].rank != RANK_NONE)
            return tensor->name;
    }
    return NULL;
}

struct shape draft_layout_shape(const struct tensor *form)
{
    return form->dtype == DTYPE_STR || tensor_is_opaque(form) ? (struct shape){0} : form->shape;
}

int draft_fit(struct draft *draft, uint32_t job_ranks, struct error *err)
{
    struct tensor *samples = mem_alloc(draft->tensor_count, sizeof *samples, err);
    struct layout_job job = {job_ranks, samples, draft->tensor_count};
    int rc;

    if (!samples)
        return -1;
    for (size_t i = 0; i < draft->tensor_count; i++) {
        samples[i].name = draft->tensors[i].name;
        samples[i].shape = draft_layout_shape(&draft->forms[draft->tensors[i].pieces[0].form]);
    }
    if (job_ranks == 0 && layout_kind(draft->layout) == LAYOUT_REPLICATED) {
        job.ranks = 1;
        for (size_t i = 0; i < draft->file_count && draft->files[i].rank != RANK_NONE; i++)
            job.ranks = (uint32_t)draft->files[i].rank + 1;
    }
    rc = layout_fit(draft->layout, &job, err);
    free(samples);
    return rc;
}

void draft_release(struct draft *draft)
{
    size_t piece_count = 0;

    for (size_t i = 0; i < draft->tensor_count; i++) {
        piece_count += draft->tensors[i].count;
        free(draft->tensors[i].pieces);
    }
    layout_free(draft->layout);
    arena_release(&draft->kept);
    arena_release(&draft->arena);
    free(draft->files);
    free(draft->file_digests);
    free(draft->tensors);
    free(draft->forms);
    free(draft->metadata);
    table_release(&draft->by_name);
    table_release(&draft->by_form);
    table_release(&draft->by_key);
    *draft = (struct draft){0};
    if (piece_count >= TRIM_PIECES)
        return_free_memory();
}
