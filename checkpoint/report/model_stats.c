#include "checkpoint/report/model_stats.h"

#include <string.h>

#include "base/account.h"
#include "base/checked.h"
#include "base/endian.h"
#include "base/mem.h"
#include "checkpoint/plan/byte_plan.h"
#include "checkpoint/plan/leaf.h"
#include "checkpoint/record/file_reader.h"
#include "reshard/stats.h"
#include "storage/blobs/reader.h"
#include "storage/index/inventories.h"

/* The stored form is four 64-bit words for each tensor, and then a checksum. */
enum { WORD = 8, ENTRY_SIZE = 4 * WORD, BLOCK_SIZE = 2048 * STATS_UNIT };

struct measuring {
    const struct view_inputs *inputs;
    const atomic_bool *stop;
    struct named_expr *tensors; /* As in the model; with an `expr` if it is in the plan. */
    struct byte_plan plan;      /* All of them end to end, so that reading ahead crosses tensors. */
    struct byte_plan_reader reader;
    uint64_t offset;
    uint8_t *block;
    struct file_reader in_place;
    struct arena arena;
};

/* Statistics need no order, so slices that hold just the tensor's elements are read where they
 * lie, with no gather and no copy. Small tensors stay in the plan, which reads ahead across them.
 */
static bool is_read_in_place(const struct model_tensor *source)
{
    const struct tensor *tensor = &source->tensor;

    return stats_apply_to(tensor) && source->placement_id != 0 && !source->encrypted &&
           !(tensor->flags & TENSOR_WIDE_BF16) && dtype_bits(tensor->dtype) % 8 == 0 &&
           tensor->bytes >= FILE_BLOB_SIZE;
}

static int plan_tensors(struct measuring *work, struct error *err)
{
    const struct model *model = work->inputs->model;

    work->tensors = arena_alloc(&work->arena, model->tensor_count, sizeof *work->tensors, err);
    if (!work->tensors)
        return -1;
    for (size_t i = 0; i < model->tensor_count; i++) {
        const struct model_tensor *source = &model->tensors[i];
        struct named_expr *named = &work->tensors[i];

        if (!stats_apply_to(&source->tensor) || source->tensor.bytes == 0 ||
            is_read_in_place(source))
            continue;
        named->name = source->tensor.name;
        named->expr = leaf_choose_copy(leaf_expr((struct leaf){.model = model, .source = source},
                                                 &source->tensor, &work->arena, err),
                                       RANK_NONE, &work->arena, err);
        if (!named->expr ||
            byte_plan_add_tensor(&work->plan, named, 0, named->expr->type.bytes, err) < 0)
            return -1;
    }
    return 0;
}

static int append_word(struct buffer *out, const void *value, struct error *err)
{
    uint64_t word;

    memcpy(&word, value, WORD);
    endian_store_u64le(&word, word);
    return buffer_append(out, &word, WORD, err);
}

static int check_stop(const struct measuring *work, struct error *err)
{
    if (work->stop && *work->stop)
        return error_set(err, ERROR_UNAVAILABLE, "the server is shutting down");
    return account_check(err);
}

static int add_planned(struct measuring *work, const struct expr *expr, struct stats *stats,
                       struct error *err)
{
    for (uint64_t left = expr->type.bytes; left > 0;) {
        size_t size = min_u64(left, BLOCK_SIZE);

        if (check_stop(work, err) < 0 || byte_plan_read(&work->reader, work->offset, work->block,
                                                        size, work->plan.size, err) < 0)
            return -1;
        stats_add(stats, expr->type.dtype, work->block, size);
        work->offset += size;
        left -= size;
    }
    return 0;
}

struct measured_slices {
    struct measuring *work;
    const struct model_tensor *source;
    struct stats *stats;
};

/* A piece lies in one blob or begins one, so a window never ends inside an element. */
static int add_slices(void *context, struct error *err)
{
    const struct measured_slices *in = context;
    struct measuring *work = in->work;
    enum dtype dtype = in->source->tensor.dtype;

    for (size_t i = 0; i < in->source->slice_count; i++) {
        struct model_piece piece = model_slice_piece(work->inputs->model, in->source, i, RANK_NONE);
        struct bytes window = {0};
        struct shape shape;
        uint64_t size = 0;

        if (selection_shape(in->source->slices[i].selection, &work->arena, &shape, err) < 0)
            return -1;
        (void)shape_bytes(shape, dtype, &size);
        for (uint64_t at = 0; at < size; at += window.size) {
            file_reader_hint(&work->in_place, &piece.file->map, piece.location + at,
                             min_u64(size - at, 2 * (uint64_t)FILE_BLOB_SIZE));
            if (check_stop(work, err) < 0 ||
                file_reader_window(&work->in_place, &piece.file->map, piece.location + at,
                                   size - at, &window, err) < 0)
                return error_wrap(err, "tensor \"%s\"", in->source->tensor.name);
            stats_add(in->stats, dtype, window.data, window.size);
        }
    }
    return 0;
}

static int measure_tensor(struct measuring *work, size_t index, struct buffer *out,
                          struct error *err)
{
    const struct expr *expr = work->tensors[index].expr;
    struct stats stats = {0};
    struct measured_slices slices = {work, &work->inputs->model->tensors[index], &stats};

    if ((expr && add_planned(work, expr, &stats, err) < 0) ||
        (is_read_in_place(slices.source) && blob_guard(add_slices, &slices, err) < 0))
        return -1;
    if (append_word(out, &stats.nan, err) < 0 || append_word(out, &stats.inf, err) < 0 ||
        append_word(out, &(double){stats_max_abs(&stats)}, err) < 0)
        return -1;
    return append_word(out, &(double){stats_norm(&stats)}, err);
}

static int measure(struct measuring *work, struct buffer *out, struct error *err)
{
    struct budget *budget = work->inputs->store->budget;
    int rc;

    byte_plan_reader_init(&work->reader, &work->plan, work->inputs, RANK_NONE);
    file_reader_init(&work->in_place, work->inputs->store, (struct bytes){0});
    work->block = account_take(budget, BLOCK_SIZE, err);
    rc = work->block ? plan_tensors(work, err) : -1;
    for (size_t i = 0; rc == 0 && i < work->inputs->model->tensor_count; i++)
        rc = measure_tensor(work, i, out, err);
    budget_return(budget, work->block, BLOCK_SIZE);
    file_reader_release(&work->in_place);
    byte_plan_reader_release(&work->reader);
    byte_plan_release(&work->plan);
    arena_release(&work->arena);
    return rc < 0 ? -1 : append_word(out, &(uint64_t){checksum_of(out->data, out->size)}, err);
}

static int find_or_measure(struct measuring *work, struct buffer *out, struct error *err)
{
    const struct model *model = work->inputs->model;
    struct index *index = work->inputs->store->index;
    int64_t version = work->inputs->version->row.seq;
    size_t size = model->tensor_count * ENTRY_SIZE;
    bool found;

    if (model_stats_need_key(model))
        return measure(work, out, err);
    if (index_stats_find(index, version, &model->identity, out, &found, err) < 0)
        return -1;
    if (out->size == size + WORD &&
        checksum_of(out->data, size) == endian_load_u64le(out->data + size))
        return 0;
    buffer_clear(out);
    if (measure(work, out, err) < 0)
        return -1;
    /* A full disk still allows reading. */
    if (index_stats_put(index, version, &model->identity, (struct bytes){out->data, out->size},
                        err) < 0)
        return err->kind == ERROR_NO_SPACE ? 0 : -1;
    return 0;
}

static void destroy(struct cached *cached)
{
    struct model_stats *stats = CACHED_OWNER(cached, struct model_stats, cached);

    buffer_release(&stats->stored);
    mem_free(stats);
}

static int load(void *work, struct cached **out, struct error *err)
{
    struct model_stats *stats = mem_alloc(1, sizeof *stats, err);

    if (!stats)
        return -1;
    cached_init(&stats->cached, destroy);
    if (find_or_measure(work, &stats->stored, err) < 0) {
        model_stats_close(stats);
        return -1;
    }
    stats->cached.bytes = sizeof *stats + stats->stored.capacity;
    *out = &stats->cached;
    return 0;
}

bool model_stats_need_key(const struct model *model)
{
    for (size_t i = 0; i < model->file_count; i++) {
        if (model->files[i].map.encryption)
            return true;
    }
    return false;
}

int model_stats_open(const struct view_inputs *inputs, const atomic_bool *stop,
                     const struct model_stats **out, struct error *err)
{
    struct measuring work = {.inputs = inputs, .stop = stop};
    struct digest key = cache_key("stats", &inputs->model->identity);
    struct cached *cached;

    if (model_check_key(inputs->model, inputs_key(inputs), err) < 0 ||
        cache_get(inputs->store->cache, &key, load, &work, &cached, err) < 0)
        return -1;
    *out = CACHED_OWNER(cached, struct model_stats, cached);
    return 0;
}

void model_stats_close(const struct model_stats *stats)
{
    if (stats)
        cached_release((struct cached *)&stats->cached);
}

struct tensor_stats model_stats_at(const struct model_stats *stats, size_t tensor)
{
    struct tensor_stats out;
    uint64_t words[ENTRY_SIZE / WORD];

    _Static_assert(sizeof out == sizeof words, "the fields are the stored words, in order");
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = endian_load_u64le(stats->stored.data + tensor * ENTRY_SIZE + i * WORD);
    memcpy(&out, words, sizeof out);
    return out;
}
