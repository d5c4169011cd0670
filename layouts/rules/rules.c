#include "layouts/rules/rules.h"

#include <inttypes.h>
#include <string.h>

#include "base/glob.h"
#include "base/text.h"

#define DIGITS "0123456789"

static const struct rule *find_rule(const struct rules *rules, const char *name)
{
    size_t found = glob_index_find(rules->index, name);

    return found == GLOB_INDEX_NONE ? NULL : &rules->list[found];
}

/* Where a name holds its layer's number. */
struct layer_number {
    size_t start, size;
    uint64_t value;
};

static bool head_matches(const char *head, const char *name, size_t size)
{
    char start[LIMIT_TENSOR_NAME + 1];

    if (!strchr(head, '*'))
        return strlen(head) == size && memcmp(head, name, size) == 0;
    if (size >= sizeof start)
        return false;
    memcpy(start, name, size);
    start[size] = '\0';
    return glob_match(head, start);
}

static bool find_layer(const struct layers *layers, const char *name, struct layer_number *out)
{
    size_t size = 0;

    for (size_t start = 0; layers->head && name[start]; start += size) {
        start += strcspn(name + start, DIGITS);
        size = strspn(name + start, DIGITS);
        if (size > 0 && text_starts_with(name + start + size, layers->tail) &&
            head_matches(layers->head, name, start)) {
            *out = (struct layer_number){start, size, 0};
            if (!text_parse_u64(name + start, size, &out->value))
                out->value = UINT64_MAX;
            return true;
        }
    }
    return false;
}

static int find_run(const struct layers *layers, uint64_t layer, size_t *out, struct error *err)
{
    const struct layer_run *last = &layers->runs[layers->run_count - 1];

    for (*out = 0; *out < layers->run_count; ++*out)
        if (layer < layers->runs[*out].first + layers->runs[*out].count)
            return 0;
    return error_set(err, ERROR_IMPOSSIBLE,
                     "it belongs to layer %" PRIu64 ", but \"per_stage\" places only %" PRIu64
                     " layers; correct the layout, or leave the tensor out",
                     layer, last->first + last->count);
}

static int renumber(const char *name, struct layer_number number, uint64_t value,
                    struct arena *arena, const char **out, struct error *err)
{
    const char *renamed;

    if (number.size > 1 && name[number.start] == '0')
        return error_set(err, ERROR_IMPOSSIBLE,
                         "its layer number has a leading zero, which \"local_numbers\" would lose");
    renamed = arena_format(arena, err, "%.*s%" PRIu64 "%s", (int)number.start, name, value,
                           name + number.start + number.size);
    if (!renamed || layout_check_name(renamed, err) < 0)
        return -1;
    *out = renamed;
    return 0;
}

int rules_local_name(const struct layout *layout, const char *name, struct arena *arena,
                     const char **out, struct error *err)
{
    const struct layers *layers = &layout->rules->layers;
    struct layer_number number;
    size_t run;

    *out = name;
    if (!find_layer(layers, name, &number))
        return 0;
    if (find_run(layers, number.value, &run, err) < 0)
        return -1;
    return renumber(name, number,
                    number.value - layers->runs[run].first + layers->runs[run].first_local, arena,
                    out, err);
}

int rules_global_name(const struct layout *layout, uint32_t stage, const char *name,
                      struct arena *arena, const char **out, struct error *err)
{
    const struct layers *layers = &layout->rules->layers;
    struct layer_number number;
    uint64_t held = 0;

    *out = name;
    if (!find_layer(layers, name, &number))
        return 0;
    for (size_t i = stage; i < layers->run_count; i += layout->stage_count) {
        const struct layer_run *run = &layers->runs[i];

        held += run->count;
        if (number.value < held)
            return renumber(name, number, number.value - run->first_local + run->first, arena, out,
                            err);
    }
    return layout_mismatch(err,
                           "stage %" PRIu32 " saved it, but \"per_stage\" gives that stage %" PRIu64
                           " layers, counted from 0; correct it, or drop \"local_numbers\"",
                           stage, held);
}

static int resolve(const struct layout *layout, const char *name, struct shape shape, bool is_piece,
                   struct arena *arena, struct holding *out, struct error *err)
{
    const struct rule *rule = find_rule(layout->rules, name);
    struct layer_number number;
    struct stage_split *stage;
    size_t run;

    (void)shape, (void)is_piece;
    *out = rule ? rule->holding : holding_everywhere();
    if (!find_layer(&layout->rules->layers, name, &number))
        return 0;
    stage = arena_alloc(arena, 1, sizeof *stage, err);
    if (!stage || find_run(&layout->rules->layers, number.value, &run, err) < 0)
        return -1;
    *stage = (struct stage_split){(uint32_t)(run % layout->stage_count), out->stages[0].cut};
    *out = (struct holding){.count = 1, .stages = stage};
    return 0;
}

bool layout_parts(const struct layout *layout, const char *name, struct layout_parts *out)
{
    const struct rule *rule = layout->kind == LAYOUT_RULES ? find_rule(layout->rules, name) : NULL;
    struct lengths parts = {0};

    if (rule && rule->cut.ndim > 0)
        parts = rule->cut.dims[rule->first_split].parts;
    if (parts.count == 0)
        return false;
    *out = (struct layout_parts){rule->first_split, parts.count, parts.values};
    return true;
}

static int store(const struct layout *layout, struct arena *arena, StoredLayout__Layout *out,
                 struct error *err)
{
    out->rules = arena_strdup(arena, layout->rules->text, err);
    return out->rules ? 0 : -1;
}

const struct layout_ops rules_ops = {
    .name = "rules",
    .share = mesh_share,
    .groups = mesh_groups,
    .place = mesh_place,
    .resolve = resolve,
    .store = store,
};
