#include "engines/sources.h"

#include <string.h>

#include "base/role.h"
#include "base/text.h"

/* A config chooses how many tensors are looked for, so the list of absent ones needs an end. */
enum { MAX_MISSING = 100000 };

static const char used[] = "used";

int sources_init(struct sources *sources, const struct engine_request *request, struct arena *arena,
                 struct error *err)
{
    *sources = (struct sources){.request = request, .arena = arena};
    sources->fates = arena_alloc(arena, request->source_count, sizeof *sources->fates, err);
    if (!sources->fates)
        return -1;
    for (size_t i = 0; i < request->source_count; i++)
        if (table_put_text(&sources->by_name, request->sources[i].tensor.name, i, err) < 0)
            return -1;
    return 0;
}

void sources_release(struct sources *sources)
{
    table_release(&sources->by_name);
}

bool sources_find(const struct sources *sources, const char *name, size_t *index)
{
    return table_get_text(&sources->by_name, name, index);
}

static const char *stored_name(const struct engine_source *source)
{
    return source->stored_name ? source->stored_name : source->tensor.name;
}

int sources_use(struct sources *sources, size_t index, enum dtype dtype, struct shape shape,
                struct error *err)
{
    const struct tensor *tensor = &sources->request->sources[index].tensor;
    bool right_dtype = dtype ? tensor->dtype == dtype : dtype_is_castable(tensor->dtype);
    char has[SHAPE_TEXT_SIZE];
    char wants[SHAPE_TEXT_SIZE];

    if (!right_dtype || tensor_is_opaque(tensor))
        return error_set_code(err, CODE_CONFIG_MISMATCH,
                              "tensor %s is %s, but config.json makes it %s; "
                              "name the model's own config with config=",
                              tensor->name,
                              tensor_is_opaque(tensor) ? "no array" : dtype_name(tensor->dtype),
                              dtype ? dtype_name(dtype) : "unquantized floating point");
    if (!shape_equal(tensor->shape, shape))
        return error_set_code(err, CODE_CONFIG_MISMATCH,
                              "tensor %s has shape %s, but config.json makes it %s; "
                              "check config=, name_map= and the source layout",
                              tensor->name, shape_text(tensor->shape, has),
                              shape_text(shape, wants));
    sources->fates[index] = used;
    return 0;
}

/* Whether a name map left the last two words alone, as one that only changes a prefix does. */
static bool keeps_own_name(const struct engine_source *source)
{
    const char *name = source->tensor.name;
    const char *tail = name + strlen(name);

    for (int dots = 0; tail > name && dots < 2;)
        dots += *--tail == '.';
    return text_ends_with(stored_name(source), tail);
}

int sources_check_order(const struct sources *sources, size_t index, uint32_t axis,
                        const uint64_t *lengths, size_t count, bool comes_joined, struct error *err)
{
    const struct engine_source *source = &sources->request->sources[index];
    struct shape parts = {(uint32_t)count, lengths};
    char text[SHAPE_TEXT_SIZE];

    if (source->part_count == 0 && comes_joined && keeps_own_name(source))
        return 0;
    if (source->part_count == count && source->parts_axis == axis &&
        memcmp(source->parts, lengths, count * sizeof *lengths) == 0)
        return 0;
    return error_set_code(err, CODE_FUSED_ORDER,
                          "tensor %s is fused, and trainers fuse in different orders; it can stand "
                          "for %s only if its source layout gives it \"parts\": %s in dimension "
                          "%u; if it is those parts end to end, name such a layout with from=",
                          stored_name(source), source->tensor.name, shape_text(parts, text), axis);
}

void sources_drop(struct sources *sources, size_t index, const char *reason)
{
    sources->fates[index] = reason;
}

int sources_note_missing(struct sources *sources, const char *name, struct error *err)
{
    if (!sources->request->list_missing || sources->missing_count == MAX_MISSING)
        return error_set_code(
            err, CODE_MISSING_TENSOR,
            "the engine needs tensor %s, which this view lacks; if it is stored "
            "under another name, use name_map=; the plan lists all that is missing",
            name);
    if (arena_reserve(sources->arena, (void *)&sources->missing, &sources->missing_capacity,
                      sources->missing_count + 1, sizeof *sources->missing, err) < 0)
        return -1;
    sources->missing[sources->missing_count] = arena_strdup(sources->arena, name, err);
    if (!sources->missing[sources->missing_count])
        return -1;
    sources->missing_count++;
    return 0;
}

/* NULL if the tensor might bear on what the model computes. */
static const char *reason_to_drop(const struct sources *sources, const struct tensor *tensor)
{
    struct role role = role_of_tensor(tensor, role_lookup_in(&sources->by_name));
    const char *name = tensor->name;
    bool in_model = text_starts_with(name, "model.layers.") || text_starts_with(name, "lm_head.");

    /* The config accounts for every weight, so what is left and looks like state is state. */
    if (role.kind == ROLE_OPTIMIZER_STATE || role.resembles_state)
        return "optimizer state";
    if (text_ends_with(name, "rotary_emb.inv_freq") ||
        text_ends_with(name, "rotary_emb.cos_cached") ||
        text_ends_with(name, "rotary_emb.sin_cached"))
        return "the engine computes it";
    /* Inside a layer, a lone number is a quantization scale. */
    if ((tensor_is_value(tensor) && !in_model) || role_is_state(role))
        return "training state";
    return NULL;
}

int sources_finish(struct sources *sources, struct engine_plan *plan, struct error *err)
{
    const struct engine_request *request = sources->request;
    struct engine_dropped *dropped = NULL;
    size_t capacity = 0;
    size_t count = 0;

    for (size_t i = 0; i < request->source_count; i++) {
        const struct engine_source *source = &request->sources[i];
        const char *reason =
            sources->fates[i] ? sources->fates[i] : reason_to_drop(sources, &source->tensor);

        if (reason == used)
            continue;
        /* If tensors are missing too, the unknown ones are listed and not refused: the two lists
         * together show which name map is needed. */
        if (!reason && sources->missing_count > 0)
            reason = "unknown to the engine; it needs name_map= or exclude=";
        if (!reason)
            return error_set_code(err, CODE_UNKNOWN_TENSOR,
                                  "the model that config.json describes has no place for tensor "
                                  "%.400s; if it can run without, leave it out with exclude=%.400s",
                                  source->tensor.name, stored_name(source));
        if (arena_reserve(sources->arena, &dropped, &capacity, count + 1, sizeof *dropped, err) < 0)
            return -1;
        dropped[count++] = (struct engine_dropped){i, reason};
    }
    plan->dropped = dropped;
    plan->dropped_count = count;
    plan->missing = sources->missing;
    plan->missing_count = sources->missing_count;
    return 0;
}
