#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/text.h"
#include "layouts/mindspore/strategy_model.h"

enum { KEY_SIZE = LIMIT_TENSOR_NAME + 16 };

int strategy_new(struct layout **out, struct error *err)
{
    void *strategy;

    if (layout_new(LAYOUT_STRATEGY, &strategy_ops, sizeof(struct strategy), &strategy, out, err) <
        0)
        return -1;
    (*out)->strategy = strategy;
    return 0;
}

void strategy_release(struct layout *layout)
{
    table_release(&layout->strategy->entry_keys);
    table_release(&layout->strategy->operator_keys);
    table_release(&layout->strategy->by_name);
}

/* The length of a leading "STAGE-", or 0. */
static size_t stage_prefix(const char *name, uint64_t *stage)
{
    size_t digits = strspn(name, "0123456789");

    return name[digits] == '-' && text_parse_u64(name, digits, stage) ? digits + 1 : 0;
}

bool strategy_part_is_merged(const struct strategy_part *part)
{
    uint64_t stage;

    for (size_t i = 0; i < part->entry_count; i++)
        if (stage_prefix(part->entries[i].name, &stage) > 0)
            return true;
    return false;
}

static int note_stage(struct layout *layout, uint64_t stage, struct error *err)
{
    struct strategy *s = layout->strategy;

    if (stage >= LIMIT_RANKS)
        return error_set(err, ERROR_TOO_LARGE, "stage %" PRIu64 " is past the limit of %d ranks",
                         stage, LIMIT_RANKS);
    if (arena_reserve(&layout->arena, &s->has_stage, &s->stage_capacity, stage + 1,
                      sizeof *s->has_stage, err) < 0)
        return -1;
    s->has_stage[stage] = true;
    layout->stage_count = (uint32_t)max_u64(layout->stage_count, stage + 1);
    return 0;
}

static int keep_numbers(struct arena *arena, struct numbers *numbers, struct error *err)
{
    numbers->values = arena_copy(arena, numbers->values, numbers->count * sizeof(int64_t), err);
    return numbers->values ? 0 : -1;
}

static bool numbers_equal(struct numbers a, struct numbers b)
{
    return a.count == b.count &&
           (a.count == 0 || memcmp(a.values, b.values, a.count * sizeof(int64_t)) == 0);
}

/* The protobuf form of a nested map and the JSON form of the same agree. */
static bool entries_agree(const struct strategy_entry *a, const struct strategy_entry *b)
{
    bool both_nested = a->nesting.count > 0 && b->nesting.count > 0;

    return numbers_equal(a->dev_matrix, b->dev_matrix) &&
           numbers_equal(a->tensor_map, b->tensor_map) &&
           (!both_nested || numbers_equal(a->nesting, b->nesting)) &&
           numbers_equal(a->split_rows, b->split_rows) && a->field == b->field &&
           (a->shard_step ? a->shard_size : 0) == (b->shard_step ? b->shard_size : 0);
}

/* How much an entry says. Of two entries that agree, the more detailed one is kept. */
static int detail(const struct strategy_entry *entry)
{
    return 2 * (entry->nesting.count > 0) + (entry->shape.count > 0);
}

/* Makes `key` a new key of the table, and returns the name inside the kept copy. */
static const char *keep_key(struct layout *layout, struct table *table, const char *key,
                            size_t index, struct error *err)
{
    char *kept = arena_strdup(&layout->arena, key, err);

    return kept && table_put_text(table, kept, index, err) == 0 ? strchr(kept, '-') + 1 : NULL;
}

static int keep_entry(struct arena *arena, struct strategy_entry *entry, struct error *err)
{
    struct numbers *lists[] = {&entry->dev_matrix, &entry->tensor_map,    &entry->nesting,
                               &entry->split_rows, &entry->split_offsets, &entry->shape};

    for (size_t i = 0; i < COUNT_OF(lists); i++)
        if (keep_numbers(arena, lists[i], err) < 0)
            return -1;
    return strategy_entry_split(entry, entry->nesting, true, arena, &entry->cut, err);
}

static int note_devices(struct layout *layout, const struct strategy_entry *entry,
                        struct error *err)
{
    uint32_t devices;

    if (strategy_entry_check(entry, &devices, err) < 0)
        return -1;
    if (entry->dev_matrix.count == 0)
        return 0;
    if (layout->stage_size > 0 && devices != layout->stage_size)
        return error_set(err, ERROR_BAD_FORMAT,
                         "its dev_matrix has %" PRIu32
                         " devices, but other parameters have %" PRIu32
                         "; a strategy describes one job",
                         devices, layout->stage_size);
    layout->stage_size = devices;
    return 0;
}

static int add_entry(struct layout *layout, struct strategy_entry entry, uint64_t stage,
                     struct error *err)
{
    struct strategy *s = layout->strategy;
    size_t index = s->entry_count;
    uint64_t prefixed = 0;
    size_t prefix = stage_prefix(entry.name, &prefixed);
    char key[KEY_SIZE];

    entry.name += prefix;
    stage = prefix > 0 ? prefixed : stage;
    if (layout_check_name(entry.name, err) < 0 || note_stage(layout, stage, err) < 0 ||
        note_devices(layout, &entry, err) < 0)
        return -1;
    entry.stage = (uint32_t)stage;
    snprintf(key, sizeof key, "%" PRIu32 "-%s", entry.stage, entry.name);
    if (table_get_text(&s->entry_keys, key, &index)) {
        if (!entries_agree(&s->entries[index], &entry))
            return error_set(err, ERROR_BAD_FORMAT,
                             "stage %" PRIu32 " already has another layout for it; give the "
                             "strategy files of one job only",
                             entry.stage);
        if (detail(&entry) <= detail(&s->entries[index]))
            return 0;
        entry.name = s->entries[index].name;
    } else {
        if (arena_reserve(&layout->arena, &s->entries, &s->entry_capacity, index + 1, sizeof entry,
                          err) < 0)
            return -1;
        entry.name = keep_key(layout, &s->entry_keys, key, index, err);
    }
    if (!entry.name || keep_entry(&layout->arena, &entry, err) < 0)
        return -1;
    s->entries[index] = entry;
    s->entry_count += index == s->entry_count;
    return 0;
}

static int add_operator(struct layout *layout, struct strategy_operator op, struct error *err)
{
    struct strategy *s = layout->strategy;
    struct numbers *inputs;
    char key[KEY_SIZE];

    if (layout_check_name(op.name, err) < 0)
        return -1;
    snprintf(key, sizeof key, "%" PRIu32 "-%s", op.stage, op.name);
    if (table_get_text(&s->operator_keys, key, NULL))
        return 0;
    inputs = arena_copy(&layout->arena, op.inputs, op.input_count * sizeof *inputs, err);
    if (!inputs || arena_reserve(&layout->arena, &s->operators, &s->operator_capacity,
                                 s->operator_count + 1, sizeof op, err) < 0)
        return -1;
    for (size_t i = 0; i < op.input_count; i++)
        if (keep_numbers(&layout->arena, &inputs[i], err) < 0)
            return -1;
    op.inputs = inputs;
    op.name = keep_key(layout, &s->operator_keys, key, s->operator_count, err);
    if (!op.name)
        return -1;
    s->operators[s->operator_count++] = op;
    return 0;
}

/* Names with no prefix take their stage from the operators, so those must agree. */
static int check_one_stage(const struct strategy_part *part, struct error *err)
{
    for (size_t i = 1; i < part->operator_count; i++)
        if (part->operators[i].stage != part->operators[0].stage)
            return error_set(err, ERROR_BAD_FORMAT,
                             "it has operators of stages %" PRIu32 " and %" PRIu32
                             ", but its parameters do not say which stage they are on; give each "
                             "stage's own file in a tar, or the output of merge_pipeline_strategys",
                             part->operators[0].stage, part->operators[i].stage);
    return 0;
}

int strategy_add(struct layout *layout, const struct strategy_part *part, uint32_t stage,
                 struct error *err)
{
    if (!strategy_part_is_merged(part) &&
        (check_one_stage(part, err) < 0 || note_stage(layout, stage, err) < 0))
        return -1;
    for (size_t i = 0; i < part->entry_count; i++)
        if (add_entry(layout, part->entries[i], stage, err) < 0)
            return error_wrap(err, "parameter '%.300s'", part->entries[i].name);
    for (size_t i = 0; i < part->operator_count; i++)
        if (add_operator(layout, part->operators[i], err) < 0)
            return -1;
    return 0;
}

static int compare_entries(const void *left, const void *right)
{
    const struct strategy_entry *a = left, *b = right;
    int order = strcmp(a->name, b->name);

    return order ? order : (a->stage > b->stage) - (a->stage < b->stage);
}

static int compare_operators(const void *left, const void *right)
{
    const struct strategy_operator *a = left, *b = right;

    if (a->stage != b->stage)
        return a->stage < b->stage ? -1 : 1;
    return strcmp(a->name, b->name);
}

static int index_names(struct layout *layout, struct error *err)
{
    struct strategy *s = layout->strategy;

    layout->names = arena_alloc(&layout->arena, s->entry_count, sizeof *layout->names, err);
    if (!layout->names)
        return -1;
    for (size_t i = 0; i < s->entry_count; i++) {
        const char *name = s->entries[i].name;

        if (i > 0 && strcmp(name, s->entries[i - 1].name) == 0)
            continue;
        if (table_put_text(&s->by_name, name, i, err) < 0)
            return -1;
        layout->names[layout->name_count++] = name;
    }
    return 0;
}

int strategy_finish(struct layout *layout, struct error *err)
{
    struct strategy *s = layout->strategy;

    if (s->entry_count == 0)
        return error_set(err, ERROR_BAD_FORMAT,
                         "the strategy has no parameter layouts; if every rank holds every tensor "
                         "whole, use the layout 'replicated'");
    for (uint32_t stage = 0; stage < layout->stage_count; stage++)
        if (!s->has_stage[stage])
            return error_set_code(err, CODE_MISSING_STAGE,
                                  "the strategy has pipeline stage %" PRIu32
                                  " but not stage %" PRIu32
                                  "; give a strategy file of every stage, or their merged file",
                                  layout->stage_count - 1, stage);
    s->unsized = layout->stage_size == 0;
    layout->stage_size += s->unsized;
    if ((uint64_t)layout->stage_size * layout->stage_count > LIMIT_RANKS)
        return error_set(err, ERROR_TOO_LARGE, "a layout has at most %d ranks", LIMIT_RANKS);
    table_release(&s->entry_keys);
    table_release(&s->operator_keys);
    qsort(s->entries, s->entry_count, sizeof *s->entries, compare_entries);
    if (s->operator_count > 0)
        qsort(s->operators, s->operator_count, sizeof *s->operators, compare_operators);
    return index_names(layout, err);
}
