#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "layouts/message.h"
#include "layouts/mindspore/strategy_model.h"

enum {
    TAG_CURRENT_STAGE = 0x08,
    TAG_GROUP = 0x0a,
    TAG_RESTORE_RANKS = 0x12,
    /* Decoding takes some twenty times a real file's size, and far more for a crafted one. */
    LIMIT_DECODED = 768 << 20,
};

bool strategy_is_binary(struct bytes body)
{
    if (body.size < 2)
        return false;
    /* A group file's first tag is a line feed, with which JSON may begin too. But JSON never holds
     * the byte of its second tag. */
    if (body.data[0] == TAG_GROUP)
        return memchr(body.data, TAG_RESTORE_RANKS, body.size) != NULL;
    return body.data[0] == TAG_CURRENT_STAGE || body.data[0] == TAG_RESTORE_RANKS;
}

static int read_counts(const Strategy__Counts *counts, struct arena *arena, struct numbers *out,
                       struct error *err)
{
    int64_t *values = arena_alloc(arena, counts->n_dim, sizeof *values, err);

    for (size_t i = 0; values && i < counts->n_dim; i++)
        values[i] = counts->dim[i];
    *out = (struct numbers){counts->n_dim, values};
    return values ? 0 : -1;
}

static struct numbers read_lengths(Strategy__Lengths *const *lists, size_t count)
{
    return count > 0 ? (struct numbers){lists[0]->n_dim, lists[0]->dim} : (struct numbers){0};
}

/* A nested map of one dimension is marked by an extra message that is empty. */
static int read_map(const Strategy__Cut *cut, struct arena *arena, struct strategy_entry *entry,
                    struct error *err)
{
    size_t total = 0, groups = 0;
    int64_t *values, *nesting;

    for (size_t i = 0; i < cut->n_tensor_map; i++)
        total += cut->tensor_map[i]->n_dim;
    values = arena_alloc(arena, total, sizeof *values, err);
    nesting = arena_alloc(arena, cut->n_tensor_map, sizeof *nesting, err);
    if (!values || !nesting)
        return -1;
    entry->tensor_map = (struct numbers){total, values};
    for (size_t i = 0; i < cut->n_tensor_map; i++) {
        const Strategy__Axes *axes = cut->tensor_map[i];

        for (size_t j = 0; j < axes->n_dim; j++)
            *values++ = axes->dim[j];
        if (cut->n_tensor_map > 1 && axes->n_dim > 0)
            nesting[groups++] = (int64_t)axes->n_dim;
    }
    entry->nesting = (struct numbers){groups, nesting};
    return 0;
}

static int read_entry(const Strategy__Parameter *parameter, struct arena *arena,
                      struct strategy_entry *entry, struct error *err)
{
    const Strategy__Cut *cut = parameter->cut;

    *entry = (struct strategy_entry){
        .name = parameter->name,
        .split_rows = read_lengths(cut->param_split_shape, cut->n_param_split_shape),
        .split_offsets = read_lengths(cut->indices_offset, cut->n_indices_offset),
        .shape = read_lengths(&cut->tensor_shape, cut->tensor_shape != NULL),
        .field = cut->field,
        .shard_step = cut->opt_weight_shard_step,
        .shard_size = cut->opt_weight_shard_size,
    };
    if (cut->n_dev_matrix > 0 &&
        read_counts(cut->dev_matrix[0], arena, &entry->dev_matrix, err) < 0)
        return -1;
    return read_map(cut, arena, entry, err);
}

static int read_operator(const Strategy__Operator *message, struct arena *arena,
                         struct strategy_operator *out, struct error *err)
{
    size_t count = message->inputs->n_input;
    struct numbers *inputs = arena_alloc(arena, count, sizeof *inputs, err);

    for (size_t i = 0; inputs && i < count; i++)
        if (read_counts(message->inputs->input[i], arena, &inputs[i], err) < 0)
            return -1;
    *out = (struct strategy_operator){message->name, message->inputs->stage, count, inputs};
    return inputs ? 0 : -1;
}

static int read_file(const Strategy__File *file, struct arena *arena, struct strategy_part *part,
                     struct error *err)
{
    part->entry_count = file->n_parameters;
    part->entries = arena_alloc(arena, part->entry_count, sizeof *part->entries, err);
    part->operator_count = file->n_operators;
    part->operators = arena_alloc(arena, part->operator_count, sizeof *part->operators, err);
    if (!part->entries || !part->operators)
        return -1;
    for (size_t i = 0; i < part->entry_count; i++)
        if (read_entry(file->parameters[i], arena, &part->entries[i], err) < 0)
            return -1;
    for (size_t i = 0; i < part->operator_count; i++)
        if (read_operator(file->operators[i], arena, &part->operators[i], err) < 0)
            return -1;
    return 0;
}

/* A file of weights decodes as a group file too, but leaves fields unknown. */
static bool is_group_file(const Strategy__GroupFile *file)
{
    bool known = file && file->base.n_unknown_fields == 0;

    for (size_t i = 0; known && i < file->n_groups; i++)
        known = file->groups[i]->base.n_unknown_fields == 0 &&
                file->groups[i]->ranks->base.n_unknown_fields == 0;
    return known;
}

int strategy_read_protobuf(struct bytes body, struct arena *arena, enum strategy_file_kind *kind,
                           struct strategy_part *part, struct error *err)
{
    Strategy__GroupFile *groups = NULL;
    Strategy__File *file = NULL;

    *kind = STRATEGY_FILE_NONE;
    if (body.size > LIMIT_DOCUMENT)
        return error_set(err, ERROR_TOO_LARGE, "a strategy file has at most %d bytes",
                         LIMIT_DOCUMENT);
    if (body.data[0] != TAG_CURRENT_STAGE) {
        if (message_unpack(&strategy__group_file__descriptor, body, LIMIT_DECODED, arena, &groups,
                           err) < 0)
            return -1;
        *kind = is_group_file(groups) ? STRATEGY_FILE_GROUP : STRATEGY_FILE_NONE;
        return 0;
    }
    if (message_unpack(&strategy__file__descriptor, body, LIMIT_DECODED, arena, &file, err) < 0)
        return -1;
    if (!file)
        return 0;
    *kind = STRATEGY_FILE_STRATEGY;
    return read_file(file, arena, part, err);
}

static int write_counts(struct numbers numbers, struct arena *arena, Strategy__Counts *out,
                        struct error *err)
{
    out->n_dim = numbers.count;
    out->dim = arena_alloc(arena, numbers.count, sizeof *out->dim, err);
    for (size_t i = 0; out->dim && i < numbers.count; i++)
        out->dim[i] = (uint32_t)numbers.values[i];
    return out->dim ? 0 : -1;
}

/* An array of one message. MindSpore indexes these even when they hold no numbers. */
static Strategy__Lengths **write_lengths(struct numbers numbers, struct arena *arena,
                                         struct error *err)
{
    Strategy__Lengths **list = message_array(&strategy__lengths__descriptor, 1, arena, err);

    if (list) {
        list[0]->n_dim = numbers.count;
        list[0]->dim = (int64_t *)numbers.values;
    }
    return list;
}

static int write_map(const struct strategy_entry *entry, struct arena *arena, Strategy__Cut *cut,
                     struct error *err)
{
    const struct numbers map = entry->tensor_map, nesting = entry->nesting;
    int32_t *values = arena_alloc(arena, map.count, sizeof *values, err);

    cut->n_tensor_map = nesting.count == 0 ? 1 : max_u64(nesting.count, 2);
    cut->tensor_map = message_array(&strategy__axes__descriptor, cut->n_tensor_map, arena, err);
    if (!values || !cut->tensor_map)
        return -1;
    for (size_t i = 0; i < map.count; i++)
        values[i] = (int32_t)map.values[i];
    for (size_t i = 0; i < max_u64(nesting.count, 1); i++) {
        cut->tensor_map[i]->n_dim = nesting.count > 0 ? (size_t)nesting.values[i] : map.count;
        cut->tensor_map[i]->dim = values;
        values += cut->tensor_map[i]->n_dim;
    }
    return 0;
}

static int write_cut(const struct strategy_entry *entry, bool with_shape, struct arena *arena,
                     Strategy__Cut *cut, struct error *err)
{
    Strategy__Lengths **shape = write_lengths(entry->shape, arena, err);

    cut->n_dev_matrix = cut->n_param_split_shape = cut->n_indices_offset = 1;
    cut->dev_matrix = message_array(&strategy__counts__descriptor, 1, arena, err);
    cut->param_split_shape = write_lengths(entry->split_rows, arena, err);
    cut->indices_offset = write_lengths(entry->split_offsets, arena, err);
    if (!shape || !cut->dev_matrix || !cut->param_split_shape || !cut->indices_offset)
        return -1;
    cut->tensor_shape = with_shape && entry->shape.count > 0 ? shape[0] : NULL;
    cut->has_field = cut->has_opt_weight_shard_step = cut->has_opt_weight_shard_size = true;
    cut->field = (int32_t)entry->field;
    cut->opt_weight_shard_step = (int32_t)entry->shard_step;
    cut->opt_weight_shard_size = (int32_t)entry->shard_size;
    if (write_counts(entry->dev_matrix, arena, cut->dev_matrix[0], err) < 0)
        return -1;
    return write_map(entry, arena, cut, err);
}

static char *prefixed_name(const struct strategy_entry *entry, struct arena *arena,
                           struct error *err)
{
    return arena_format(arena, err, "%" PRIu32 "-%s", entry->stage, entry->name);
}

char *strategy_written_name(const struct layout *layout, const struct strategy_entry *entry,
                            struct arena *arena, struct error *err)
{
    const struct strategy *s = layout->strategy;
    /* A reader takes a bare name's stage from the operators, which are sorted by stage. */
    bool stage_0_only = layout->stage_count == 1 &&
                        (s->operator_count == 0 || s->operators[s->operator_count - 1].stage == 0);

    if (stage_0_only && !strchr(entry->name, '-'))
        return arena_strdup(arena, entry->name, err);
    return prefixed_name(entry, arena, err);
}

static int write_parameters(const struct layout *layout, bool to_store, struct arena *arena,
                            Strategy__File *file, struct error *err)
{
    const struct strategy *s = layout->strategy;
    Strategy__Cut **cuts = message_array(&strategy__cut__descriptor, s->entry_count, arena, err);

    file->n_parameters = s->entry_count;
    file->parameters = message_array(&strategy__parameter__descriptor, s->entry_count, arena, err);
    if (!cuts || !file->parameters)
        return -1;
    for (size_t i = 0; i < s->entry_count; i++) {
        Strategy__Parameter *parameter = file->parameters[i];

        parameter->cut = cuts[i];
        parameter->name = to_store ? prefixed_name(&s->entries[i], arena, err)
                                   : strategy_written_name(layout, &s->entries[i], arena, err);
        if (!parameter->name || write_cut(&s->entries[i], to_store, arena, cuts[i], err) < 0)
            return -1;
    }
    return 0;
}

static int write_operators(const struct strategy *s, struct arena *arena, Strategy__File *file,
                           struct error *err)
{
    const size_t count = s->operator_count;
    Strategy__Inputs **inputs = message_array(&strategy__inputs__descriptor, count, arena, err);

    file->n_operators = count;
    file->operators = message_array(&strategy__operator__descriptor, count, arena, err);
    if (!inputs || !file->operators)
        return -1;
    for (size_t i = 0; i < count; i++) {
        const struct strategy_operator *op = &s->operators[i];

        file->operators[i]->name = (char *)op->name;
        file->operators[i]->inputs = inputs[i];
        inputs[i]->stage = op->stage;
        inputs[i]->n_input = op->input_count;
        inputs[i]->input =
            message_array(&strategy__counts__descriptor, op->input_count, arena, err);
        if (!inputs[i]->input)
            return -1;
        for (size_t j = 0; j < op->input_count; j++)
            if (write_counts(op->inputs[j], arena, inputs[i]->input[j], err) < 0)
                return -1;
    }
    return 0;
}

static Strategy__File *write_file(const struct layout *layout, bool to_store, struct arena *arena,
                                  struct error *err)
{
    Strategy__File **file = message_array(&strategy__file__descriptor, 1, arena, err);

    if (!file || write_parameters(layout, to_store, arena, *file, err) < 0 ||
        write_operators(layout->strategy, arena, *file, err) < 0)
        return NULL;
    (*file)->current_stage = 1;
    return *file;
}

int strategy_write_protobuf(const struct layout *layout, struct buffer *out, struct error *err)
{
    struct arena arena = {0};
    Strategy__File *file = write_file(layout, false, &arena, err);
    int rc = file ? message_append(out, &file->base, err) : -1;

    arena_release(&arena);
    return rc;
}

int strategy_store(const struct layout *layout, struct arena *arena, StoredLayout__Layout *out,
                   struct error *err)
{
    out->strategy = write_file(layout, true, arena, err);
    return out->strategy ? 0 : -1;
}

static int restore(struct layout *layout, const StoredLayout__Layout *stored, struct arena *arena,
                   struct error *err)
{
    const struct strategy_part bare_stage = {0};
    struct strategy_part part;

    if (read_file(stored->strategy, arena, &part, err) < 0 ||
        strategy_add(layout, &part, 0, err) < 0)
        return -1;
    for (uint32_t stage = 0; stage < stored->stage_count; stage++)
        if (strategy_add(layout, &bare_stage, stage, err) < 0)
            return -1;
    if (strategy_finish(layout, err) < 0)
        return -1;
    if (layout->strategy->unsized && stored->stage_size > 0)
        layout->stage_size = stored->stage_size;
    return 0;
}

int strategy_restore(const StoredLayout__Layout *stored, struct layout **out, struct error *err)
{
    struct layout *layout = NULL;
    struct arena arena = {0};
    int rc = strategy_new(&layout, err) < 0 ? -1 : restore(layout, stored, &arena, err);

    arena_release(&arena);
    return layout_finish(layout, rc, out);
}
