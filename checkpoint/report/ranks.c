#include "checkpoint/report/ranks.h"

#include <string.h>

#include "base/checked.h"
#include "base/json.h"
#include "base/mem.h"
#include "base/table.h"
#include "layouts/layout.h"

/* Building the JSON of that many copies takes some tens of milliseconds. */
enum { PAGE_COPIES_MAX = 5000 };

/* SIZE_MAX for a file that belongs to no rank. */
static size_t rank_of(const struct model_file *file)
{
    return file->rank == RANK_NONE ? SIZE_MAX : (size_t)file->rank;
}

static size_t rank_of_copy(const struct model *model, const struct model_tensor *tensor,
                           size_t copy)
{
    return rank_of(&model->files[tensor->files[copy]]);
}

static const struct model_tensor *source_of(struct expr_part part)
{
    return ((const struct leaf *)part.leaf)->source;
}

static bool slice_is_read(struct expr_part part, size_t slice)
{
    const struct model_tensor *source = source_of(part);
    struct selection stored = source->slices[slice].selection;
    const struct selection *wanted = report_selection_of(part);

    if (source->tensor.dtype == DTYPE_STR || tensor_is_opaque(&source->tensor))
        return true;
    if (wanted && wanted->ndim != stored.ndim)
        return false;
    return selection_intersects(wanted ? *wanted : stored, stored, source->tensor.shape);
}

static bool reads_alike(struct expr_part a, struct expr_part b)
{
    const struct model_tensor *x = source_of(a), *y = source_of(b);

    if (x->slices != y->slices || x->files != y->files || x->differs != y->differs ||
        !a.selection != !b.selection)
        return false;
    return !a.selection || selection_equal(*a.selection, *b.selection);
}

/* Layers repeat, so most parts read what a recent one did, and thousands of slices are skipped. */
struct recent_parts {
    struct expr_part parts[32];
    size_t count;
};

static bool seen_recently(struct recent_parts *recent, struct expr_part part)
{
    const size_t room = COUNT_OF(recent->parts);

    for (size_t i = 0; i < recent->count && i < room; i++) {
        if (reads_alike(recent->parts[i], part))
            return true;
    }
    recent->parts[recent->count++ % room] = part;
    return false;
}

/* Slices with the least choice of ranks are served first, so that the rest can use those ranks. */
enum choice { CHOICE_NONE, CHOICE_OF_REPLICAS, CHOICE_OF_ALL, CHOICE_COUNT };

static enum choice choice_of(const struct model_tensor *source, size_t slice)
{
    if (source->differs || source->slices[slice].copy_count == 1)
        return CHOICE_NONE;
    return source->slice_count > 1 ? CHOICE_OF_REPLICAS : CHOICE_OF_ALL;
}

struct needed_ranks {
    const struct model *model;
    int64_t target;
    bool *ranks;
};

static void need_file(struct needed_ranks *needed, const struct model_file *file)
{
    if (rank_of(file) < needed->model->rank_count)
        needed->ranks[rank_of(file)] = true;
}

static void need_slice(struct needed_ranks *needed, const struct model_tensor *source, size_t index)
{
    const struct model_slice *slice = &source->slices[index];

    for (size_t copy = 0; !source->differs && copy < slice->copy_count; copy++) {
        size_t rank = rank_of_copy(needed->model, source, slice->first_copy + copy);

        if (rank < needed->model->rank_count && needed->ranks[rank])
            return;
    }
    need_file(needed, model_slice_piece(needed->model, source, index, needed->target).file);
}

static void need_share(struct needed_ranks *needed, const struct tensor_set *set,
                       enum choice choice)
{
    struct recent_parts recent = {0};

    for (size_t i = 0; i < set->count; i++) {
        for (size_t j = 0; j < expr_part_count(set->tensors[i].expr); j++) {
            struct expr_part part = expr_part_at(set->tensors[i].expr, j);
            const struct leaf *leaf = part.leaf;

            if (leaf->piece.file)
                need_file(needed, leaf->piece.file);
            if (leaf->piece.file || seen_recently(&recent, part))
                continue;
            for (size_t slice = 0; slice < source_of(part)->slice_count; slice++) {
                if (choice_of(source_of(part), slice) == choice && slice_is_read(part, slice))
                    need_slice(needed, source_of(part), slice);
            }
        }
    }
}

int report_source_ranks(const struct view_inputs *inputs, const struct tensor_set *set,
                        json_t **out, struct error *err)
{
    const struct model *model = inputs->model;
    struct needed_ranks needed = {model, set->rank, NULL};
    json_t *list = NULL;

    needed.ranks = mem_alloc(model->rank_count, sizeof *needed.ranks, err);
    if (!needed.ranks)
        return -1;
    for (enum choice choice = CHOICE_NONE; choice < CHOICE_COUNT; choice++)
        need_share(&needed, set, choice);
    list = json_array();
    for (uint32_t rank = 0; rank < model->rank_count; rank++) {
        if (needed.ranks[rank])
            json_push(&list, json_integer(rank));
    }
    mem_free(needed.ranks);
    return json_take(list, out, err);
}

/* Tensors whose ranks are grouped alike share an entry. */
struct groupings {
    const struct view_inputs *inputs;
    uint32_t ranks;
    uint32_t *leaders; /* For each rank, the lowest of its group, or LAYOUT_NOT_HELD. */
    struct table known;
    struct arena arena;
    json_t *list;
    size_t room; /* For more names, beyond the first of each entry. */
};

static int find_leaders(struct groupings *all, const struct named_expr *chosen, struct error *err)
{
    const struct view_inputs *inputs = all->inputs;
    const struct model_tensor *tensor = report_source(chosen);
    const struct tensor *whole = inputs->layout ? &chosen->expr->type : &tensor->tensor;
    struct shape shape = tensor_is_opaque(whole) ? (struct shape){0} : whole->shape;
    const struct tensor *weight = NULL;

    if (inputs->layout && inputs_weight_of(inputs, chosen, &all->arena, &weight, err) < 0)
        return -1;
    if (inputs->layout)
        return layout_replica_groups(inputs->layout, chosen->name, shape, weight, all->ranks,
                                     all->leaders, err);
    /* The layout also knows the replicas that saved nothing. */
    if (tensor->slice_count > 1)
        return layout_replica_groups(inputs->model->layout, tensor->tensor.name, shape, NULL,
                                     all->ranks, all->leaders, err);
    memset(all->leaders, 0xff, all->ranks * sizeof *all->leaders);
    for (size_t i = 0; i < tensor->slice_count; i++) {
        const struct model_slice *slice = &tensor->slices[i];
        size_t leader = rank_of_copy(inputs->model, tensor, slice->first_copy);

        for (size_t copy = 0; copy < slice->copy_count; copy++) {
            size_t rank = rank_of_copy(inputs->model, tensor, slice->first_copy + copy);

            if (leader <= rank && rank < all->ranks)
                all->leaders[rank] = (uint32_t)leader;
        }
    }
    return 0;
}

static json_t *list_groups(struct groupings *all, struct error *err)
{
    json_t **by_leader = arena_alloc(&all->arena, all->ranks, sizeof(json_t *), err);
    json_t *groups = by_leader ? json_array() : NULL;

    for (uint32_t rank = 0; groups && rank < all->ranks; rank++) {
        uint32_t leader = all->leaders[rank];

        if (leader == LAYOUT_NOT_HELD)
            continue;
        if (!by_leader[leader]) {
            by_leader[leader] = json_array();
            json_push(&groups, by_leader[leader]);
        }
        if (groups && json_array_append_new(by_leader[leader], json_integer(rank)) < 0)
            json_push(&groups, NULL);
    }
    return groups;
}

static int add_to_grouping(struct groupings *all, const char *name, struct error *err)
{
    size_t size = all->ranks * sizeof *all->leaders;
    size_t index = json_array_size(all->list);

    if (!table_get(&all->known, all->leaders, size, &index)) {
        const void *key = arena_copy(&all->arena, all->leaders, size, err);
        json_t *entry = json_object();

        json_put(&entry, "tensor_count", json_integer(0));
        json_put(&entry, "tensors", json_array());
        json_put(&entry, "groups", list_groups(all, err));
        json_push(&all->list, entry);
        if (!key || table_put(&all->known, key, size, index, err) < 0)
            return -1;
    }

    json_t *entry = json_array_get(all->list, index);
    json_t *count = json_object_get(entry, "tensor_count");

    if (json_integer_set(count, json_integer_value(count) + 1) < 0)
        return error_no_memory(err);
    if (all->room == 0 && json_integer_value(count) > 1)
        return 0;
    all->room -= all->room > 0;
    if (json_array_append_new(json_object_get(entry, "tensors"), json_string(name)) < 0)
        return error_no_memory(err);
    return 0;
}

int report_replica_groups(const struct view_inputs *inputs, struct report_chosen chosen,
                          size_t room, json_t **out, struct error *err)
{
    struct groupings all = {.inputs = inputs, .room = room, .list = json_array()};
    int rc;

    all.ranks = inputs->layout ? (uint32_t)inputs_rank_count(inputs) : inputs->model->rank_count;
    all.leaders = arena_alloc(&all.arena, all.ranks, sizeof *all.leaders, err);
    rc = all.leaders ? 0 : -1;
    for (size_t i = 0; rc == 0 && i < chosen.count; i++) {
        if (find_leaders(&all, &chosen.tensors[i], err) == 0)
            rc = add_to_grouping(&all, chosen.tensors[i].name, err);
        else if (err->kind != ERROR_IMPOSSIBLE) /* Else a cut that only another stage needs. */
            rc = -1;
    }
    table_release(&all.known);
    arena_release(&all.arena);
    if (rc == 0)
        return json_take(all.list, out, err);
    json_decref(all.list);
    return -1;
}

static json_t *describe_slice(const struct model *model, struct expr_part part, size_t index)
{
    const struct model_tensor *source = source_of(part);
    const struct model_slice *slice = &source->slices[index];
    json_t *entry = json_object(), *ranks = json_array();

    for (size_t copy = 0; copy < slice->copy_count; copy++) {
        size_t rank = rank_of_copy(model, source, slice->first_copy + copy);

        if (rank < model->rank_count)
            json_push(&ranks, json_integer((json_int_t)rank));
    }
    json_put(&entry, "selection", report_selection(slice->selection));
    json_put(&entry, "ranks", ranks);
    json_put(&entry, "read", json_boolean(slice_is_read(part, index)));
    return entry;
}

static json_t *describe_part(const struct model *model, struct expr_part part, struct arena *arena,
                             size_t *copies, struct error *err)
{
    const struct model_tensor *source = source_of(part);
    const struct selection *wanted = report_selection_of(part);
    json_t *entry = NULL, *slices = NULL;
    struct selection whole;

    if (selection_whole(source->tensor.shape, arena, &whole, err) < 0)
        return NULL;
    entry = json_object();
    slices = json_array();
    for (size_t i = 0; i < source->slice_count; i++) {
        json_push(&slices, describe_slice(model, part, i));
        *copies += source->slices[i].copy_count;
    }
    json_put(&entry, "source", json_string(source->tensor.name));
    json_put(&entry, "shape", report_shape(source->tensor.shape));
    json_put(&entry, "selection", report_selection(wanted ? *wanted : whole));
    json_put(&entry, "differs", json_boolean(source->differs));
    json_put(&entry, "slices", slices);
    return entry;
}

static bool goes_by(const struct named_expr *tensor, const char *name)
{
    for (size_t i = 0; i < expr_part_count(tensor->expr); i++) {
        if (strcmp(source_of(expr_part_at(tensor->expr, i))->tensor.name, name) == 0)
            return true;
    }
    return strcmp(tensor->name, name) == 0;
}

int report_slices(const struct view_inputs *inputs, const struct tensor_set *set, const char *only,
                  struct page page, json_t **reply, struct error *err)
{
    size_t end = tensor_set_first_after(set, page.after), copies = 0;
    json_t *tensors = json_array();
    struct arena arena = {0};

    for (; end < set->count && json_array_size(tensors) < page.limit && copies < PAGE_COPIES_MAX;
         end++) {
        const struct named_expr *tensor = &set->tensors[end];

        if (only && !goes_by(tensor, only))
            continue;

        json_t *entry = report_tensor(tensor), *parts = json_array();

        for (size_t i = 0; i < expr_part_count(tensor->expr); i++)
            json_push(&parts, describe_part(inputs->model, expr_part_at(tensor->expr, i), &arena,
                                            &copies, err));
        json_put(&entry, "parts", parts);
        json_push(&tensors, entry);
    }
    arena_release(&arena);
    while (only && end < set->count && !goes_by(&set->tensors[end], only))
        end++;
    json_put(reply, "tensors", tensors);
    json_put(reply, "next", report_next(set, end));
    return *reply ? 0 : error_no_memory(err);
}
