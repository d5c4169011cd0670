/* From the files that a job wrote to one strategy. */
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/mem.h"
#include "base/text.h"
#include "layouts/mindspore/strategy_model.h"

#define DIGITS "0123456789"

/* One file, read. */
struct parsed_strategy {
    enum strategy_file_kind kind;
    struct strategy_part part;
    struct arena arena;
    json_t *document;
};

static void reading_release(struct parsed_strategy *reading)
{
    arena_release(&reading->arena);
    json_decref(reading->document);
}

/* Large JSON files such as tokenizers lie beside strategies, and are not worth parsing. */
static bool mentions_layouts(struct bytes body)
{
    static const char key[] = "\"parallel_layout_item\"";

    return body.size > 0 && memmem(body.data, body.size, key, sizeof key - 1) != NULL;
}

static bool starts_as_object(struct bytes body)
{
    size_t i = 0;

    body = text_skip_bom(body);
    while (i < body.size && body.data[i] != 0 && strchr(" \t\r\n", body.data[i]))
        i++;
    return i < body.size && body.data[i] == '{';
}

/* The kind is set even when reading a strategy then fails. */
static int read_body(struct bytes body, struct parsed_strategy *out, struct error *err)
{
    if (strategy_is_binary(body))
        return strategy_read_protobuf(body, &out->arena, &out->kind, &out->part, err);
    if (!starts_as_object(body) || !mentions_layouts(body))
        return 0;
    out->kind = STRATEGY_FILE_STRATEGY;
    if (json_parse(body, &out->document, err) < 0)
        return -1;
    if (strategy_is_json_form(out->document))
        return strategy_read_json(out->document, &out->arena, &out->part, err);
    out->kind = STRATEGY_FILE_NONE;
    return 0;
}

int strategy_identify(struct bytes body, enum strategy_file_kind *out, struct error *err)
{
    struct parsed_strategy reading = {0};
    struct error problem = {0};
    /* A damaged JSON strategy is still a strategy: merging it names the damage. */
    int rc = read_body(body, &reading, &problem);

    reading_release(&reading);
    if (rc < 0 && problem.kind == ERROR_NO_MEMORY)
        return error_no_memory(err);
    *out = reading.kind;
    return 0;
}

static uint32_t stated_stage(const struct strategy_part *part)
{
    bool stated = part->operator_count > 0 && !strategy_part_is_merged(part);

    return stated ? part->operators[0].stage : 0;
}

int strategy_from_json(json_t *document, struct layout **out, struct error *err)
{
    struct layout *layout = NULL;
    struct arena arena = {0};
    struct strategy_part part;
    int rc = -1;

    if (strategy_read_json(document, &arena, &part, err) == 0 && strategy_new(&layout, err) == 0 &&
        strategy_add(layout, &part, stated_stage(&part), err) == 0)
        rc = strategy_finish(layout, err);
    arena_release(&arena);
    return layout_finish(layout, rc, out);
}

/* Orders paths with their numbers by value, so that rank_2 comes before rank_10. */
static int compare_paths(const void *left, const void *right)
{
    const char *a = ((const struct strategy_file *)left)->path;
    const char *b = ((const struct strategy_file *)right)->path;

    while (*a || *b) {
        size_t digits_a = strspn(a, DIGITS), digits_b = strspn(b, DIGITS);
        size_t size = digits_a > 0 && digits_b > 0 ? digits_a : 1;
        int order;

        if (digits_a > 0 && digits_b > 0 && digits_a != digits_b)
            return digits_a < digits_b ? -1 : 1;
        order = memcmp(a, b, size);
        if (order != 0)
            return order;
        a += size;
        b += size;
    }
    return 0;
}

struct merger {
    struct layout *layout;
    struct table bodies; /* Those already read. */
    size_t strategies;
    /* The files of a pipeline-only job have no operator to tell their stage. In the order of their
     * ranks, each file with other parameters than the one before begins the next stage. */
    uint32_t unstated_stage;
    size_t unstated_entries;
};

static bool is_pipeline_only(const struct strategy_part *part)
{
    for (size_t i = 0; i < part->entry_count; i++)
        if (part->entries[i].dev_matrix.count > 0)
            return false;
    return part->operator_count == 0 && part->entry_count > 0 && !strategy_part_is_merged(part);
}

static int infer_stage(struct merger *m, struct parsed_strategy *reading, uint32_t *out,
                       struct error *err)
{
    const struct strategy_part *part = &reading->part;
    bool same = part->entry_count == m->unstated_entries;

    for (size_t i = 0; same && i < part->entry_count; i++) {
        const char *key = arena_format(&reading->arena, err, "%u-%s", (unsigned)m->unstated_stage,
                                       part->entries[i].name);

        if (!key)
            return -1;
        same = table_get_text(&m->layout->strategy->entry_keys, key, NULL);
    }
    m->unstated_stage += !same && m->unstated_entries > 0;
    m->unstated_entries = part->entry_count;
    *out = m->unstated_stage;
    return 0;
}

static int merge_reading(struct merger *m, const struct strategy_file *file,
                         struct parsed_strategy *reading, struct error *err)
{
    uint32_t stage;

    if (read_body(file->body, reading, err) < 0)
        return -1;
    if (reading->kind == STRATEGY_FILE_NONE && text_ends_with_nocase(file->path, ".ckpt"))
        return error_set(err, ERROR_BAD_FORMAT,
                         "it is no MindSpore strategy, or is cut short; a layout is made of "
                         "strategy files alone, without weights");
    if (reading->kind != STRATEGY_FILE_STRATEGY)
        return 0;
    stage = stated_stage(&reading->part);
    if (is_pipeline_only(&reading->part) && infer_stage(m, reading, &stage, err) < 0)
        return -1;
    m->strategies++;
    return strategy_add(m->layout, &reading->part, stage, err);
}

static int merge_file(struct merger *m, const struct strategy_file *file, struct error *err)
{
    struct parsed_strategy reading = {0};
    int rc;

    /* macOS puts such a companion beside each file of a tar. */
    if (text_starts_with(text_base_name(file->path), "._"))
        return 0;
    if (file->body.size > 0 && table_get(&m->bodies, file->body.data, file->body.size, NULL))
        return 0;
    rc = merge_reading(m, file, &reading, err);
    if (rc == 0 && reading.kind != STRATEGY_FILE_NONE)
        rc = table_put(&m->bodies, file->body.data, file->body.size, 0, err);
    reading_release(&reading);
    return rc < 0 ? error_wrap(err, "%.300s", file->path) : 0;
}

static int merge_files(struct merger *m, const struct strategy_file *files, size_t count,
                       struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (merge_file(m, &files[i], err) < 0)
            return -1;
    if (m->strategies == 0)
        return error_set(err, ERROR_BAD_FORMAT,
                         "there is no whole MindSpore strategy file here; weights, group files and "
                         "files that are cut short do not describe a layout");
    return strategy_finish(m->layout, err);
}

int strategy_merge(const struct strategy_file *files, size_t count, struct layout **out,
                   struct error *err)
{
    struct strategy_file *sorted = mem_alloc(count, sizeof *sorted, err);
    struct merger m = {0};
    int rc = -1;

    if (sorted && strategy_new(&m.layout, err) == 0) {
        for (size_t i = 0; i < count; i++)
            sorted[i] = files[i];
        qsort(sorted, count, sizeof *sorted, compare_paths);
        rc = merge_files(&m, sorted, count, err);
    }
    table_release(&m.bodies);
    mem_free(sorted);
    return layout_finish(m.layout, rc, out);
}

/* A merged file has a stage only through the names of its parameters. */
static int check_stages_have_entries(const struct layout *layout, struct error *err)
{
    bool *has_entry = mem_alloc(layout->stage_count, sizeof *has_entry, err);
    uint32_t stage = 0;

    if (!has_entry)
        return -1;
    for (size_t i = 0; i < layout->strategy->entry_count; i++)
        has_entry[layout->strategy->entries[i].stage] = true;
    while (stage < layout->stage_count && has_entry[stage])
        stage++;
    mem_free(has_entry);
    if (stage == layout->stage_count)
        return 0;
    return error_set(err, ERROR_IMPOSSIBLE,
                     "stage %u has no parameters, so a merged strategy would lose it; leave out "
                     "format= to get the files as they were stored",
                     (unsigned)stage);
}

int strategy_write(const struct layout *layout, enum strategy_form form, struct buffer *out,
                   struct error *err)
{
    if (layout->kind != LAYOUT_STRATEGY)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "only a layout that was given as a MindSpore strategy can be written as "
                         "one, and this one is '%s'; leave out format=",
                         layout_kind_name(layout));
    if (check_stages_have_entries(layout, err) < 0)
        return -1;
    if (form == STRATEGY_JSON)
        return strategy_write_json(layout, out, err);
    return strategy_write_protobuf(layout, out, err);
}
