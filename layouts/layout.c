#include "layouts/layout.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "base/mem.h"
#include "base/text.h"
#include "layouts/box_layout.h"
#include "layouts/mesh.h"
#include "layouts/message.h"
#include "layouts/mindspore/strategy_model.h"
#include "layouts/rules/rules.h"

int layout_new(enum layout_kind kind, const struct layout_ops *ops, size_t state_size, void **state,
               struct layout **out, struct error *err)
{
    struct layout *layout = mem_alloc(1, sizeof *layout, err);

    if (!layout)
        return -1;
    *layout = (struct layout){.kind = kind, .ops = ops, .stage_count = 1};
    *state = arena_alloc(&layout->arena, 1, state_size, err);
    if (!*state) {
        mem_free(layout);
        return -1;
    }
    *out = layout;
    return 0;
}

int layout_finish(struct layout *layout, int rc, struct layout **out)
{
    if (rc == 0)
        *out = layout;
    else
        layout_free(layout);
    return rc;
}

void layout_free(struct layout *layout)
{
    if (!layout)
        return;
    if (layout->ops->release)
        layout->ops->release(layout);
    arena_release(&layout->arena);
    mem_free(layout);
}

size_t layout_memory(const struct layout *layout)
{
    /* Hash tables of names lie outside the arena. */
    return layout->arena.bytes + layout->name_count * 64;
}

int layout_check_name(const char *name, struct error *err)
{
    size_t size = strlen(name);

    if (size > LIMIT_TENSOR_NAME)
        return error_set(err, ERROR_TOO_LARGE, "the name '%.80s' is longer than %d bytes", name,
                         LIMIT_TENSOR_NAME);
    if (!text_is_utf8(name, size))
        return error_set(err, ERROR_BAD_FORMAT, "the name '%.80s' is not UTF-8", name);
    return 0;
}

static int fit_replicated(struct layout *layout, const struct layout_job *job, struct error *err)
{
    (void)err;
    if (job->ranks > 0)
        layout->stage_size = job->ranks;
    return 0;
}

int layout_new_replicated(struct layout **out, struct error *err)
{
    static const struct layout_ops ops = {
        .name = "replicated",
        .share = mesh_share,
        .groups = mesh_groups,
        .place = mesh_place,
        .resolve = mesh_resolve_whole,
        .fit = fit_replicated,
    };
    void *unused;

    return layout_new(LAYOUT_REPLICATED, &ops, 0, &unused, out, err);
}

int layout_parse(struct bytes body, struct layout **out, struct error *err)
{
    struct strategy_file file = {"the strategy", body};
    json_t *document = NULL;
    int rc;

    if (strategy_is_binary(body))
        return strategy_merge(&file, 1, out, err);
    if (json_parse(body, &document, err) < 0)
        return error_wrap(err, "a layout is rules in JSON, a MindSpore strategy or a tar of those");
    if (rules_recognise(document))
        rc = rules_parse(document, out, err);
    else
        rc = strategy_from_json(document, out, err);
    json_decref(document);
    return rc;
}

/* The other kinds say where each tensor lies, or cut none. */
static bool knows_state(const struct layout *layout)
{
    return layout->kind == LAYOUT_RULES || layout->kind == LAYOUT_STRATEGY;
}

int layout_serialize(const struct layout *layout, struct buffer *out, struct error *err)
{
    StoredLayout__Layout stored = STORED_LAYOUT__LAYOUT__INIT;
    struct arena arena = {0};
    int rc = layout->ops->store ? layout->ops->store(layout, &arena, &stored, err) : 0;

    stored.kind = layout->kind;
    stored.stage_size = layout->stage_size;
    stored.stage_count = layout->stage_count;
    if (rc == 0 && knows_state(layout))
        rc = state_store(layout, &arena, &stored, err);
    if (rc == 0)
        rc = message_append(out, &stored.base, err);
    arena_release(&arena);
    return rc;
}

static int restore(const StoredLayout__Layout *stored, struct layout **out, struct error *err)
{
    bool sound = stored && stored->stage_count > 0 &&
                 (uint64_t)stored->stage_size * stored->stage_count <= LIMIT_RANKS;

    if (sound && stored->kind == LAYOUT_REPLICATED) {
        if (layout_new_replicated(out, err) < 0)
            return -1;
        (*out)->stage_size = stored->stage_size;
        return 0;
    }
    if (sound && stored->kind == LAYOUT_RULES && stored->rules)
        return layout_parse((struct bytes){(uint8_t *)stored->rules, strlen(stored->rules)}, out,
                            err);
    if (sound && stored->kind == LAYOUT_STRATEGY && stored->strategy)
        return strategy_restore(stored, out, err);
    if (sound && (stored->kind == LAYOUT_DCP || stored->kind == LAYOUT_MINDFORMERS))
        return box_layout_restore(stored, out, err);
    return layout_undecodable(err);
}

int layout_deserialize(struct bytes stored, struct layout **out, struct error *err)
{
    StoredLayout__Layout *message = NULL;
    struct layout *layout = NULL;
    struct arena arena = {0};
    int rc =
        message_unpack(&stored_layout__layout__descriptor, stored, SIZE_MAX, &arena, &message, err);

    if (rc == 0)
        rc = restore(message, &layout, err);
    if (rc == 0 && knows_state(layout))
        rc = state_restore(layout, message, err);
    arena_release(&arena);
    return layout_finish(layout, rc, out);
}

enum layout_kind layout_kind(const struct layout *layout)
{
    return layout->kind;
}

const char *layout_kind_name(const struct layout *layout)
{
    return layout->ops->name;
}

uint32_t layout_rank_count(const struct layout *layout)
{
    return layout->stage_size * layout->stage_count;
}

uint32_t layout_stage_count(const struct layout *layout)
{
    return layout->stage_count;
}

size_t layout_tensor_count(const struct layout *layout)
{
    return layout->name_count;
}

const char *layout_tensor_name(const struct layout *layout, size_t index)
{
    return layout->names[index];
}

bool layout_names(const struct layout *layout, const char *name, size_t size)
{
    size_t low = 0, high = layout->name_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        int order = strncmp(layout->names[middle], name, size);

        if (order == 0 && layout->names[middle][size] == '\0')
            return true;
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return false;
}

bool layout_tensor_is_optional(const struct layout *layout, size_t index)
{
    return layout->kind == LAYOUT_STRATEGY && strategy_is_accumulator(layout->names[index]);
}

static bool has_rank(const struct layout *layout, uint32_t rank)
{
    return layout->stage_size == 0 || rank < layout_rank_count(layout);
}

static int check_target_rank(const struct layout *layout, uint32_t rank, struct error *err)
{
    if (has_rank(layout, rank))
        return 0;
    return error_set(err, ERROR_BAD_REQUEST,
                     "there is no rank %" PRIu32 ": the layout has ranks 0 to %" PRIu32, rank,
                     layout_rank_count(layout) - 1);
}

static int check_source_rank(const struct layout *layout, uint32_t rank, struct error *err)
{
    if (has_rank(layout, rank))
        return 0;
    return layout_mismatch(err,
                           "rank %" PRIu32 " saved it, but the layout has ranks 0 to %" PRIu32
                           "; give the layout of the whole job, with every pipeline stage, and its "
                           "size in ranks=",
                           rank, layout_rank_count(layout) - 1);
}

static int blame(const char *name, struct error *err)
{
    return error_wrap(err, "tensor '%.300s'", name);
}

int layout_share(const struct layout *layout, uint32_t rank, const char *name, struct shape whole,
                 const struct tensor *weight, struct arena *arena, struct layout_share *out,
                 struct error *err)
{
    struct layout_subject subject = {.name = name, .shape = whole};
    struct layout_share share = {.name = name};

    if (check_target_rank(layout, rank, err) < 0 ||
        state_link_find(layout, name, whole, weight, arena, &subject.link, err) < 0)
        return -1;
    if (layout->ops->share(layout, rank, &subject, arena, &share, err) < 0)
        return blame(name, err);
    if (share.held && layout_renames(layout) &&
        rules_local_name(layout, name, subject.link, arena, &share.name, err) < 0)
        return blame(name, err);
    *out = share;
    return 0;
}

int layout_replica_groups(const struct layout *layout, const char *name, struct shape whole,
                          const struct tensor *weight, uint32_t ranks, uint32_t *groups,
                          struct error *err)
{
    struct layout_subject subject = {.name = name, .shape = whole};
    struct arena arena = {0};
    int rc;

    if (ranks > 0 && check_target_rank(layout, ranks - 1, err) < 0)
        return -1;
    rc = state_link_find(layout, name, whole, weight, &arena, &subject.link, err);
    if (rc == 0)
        rc = layout->ops->groups(layout, &subject, ranks, groups, &arena, err);
    arena_release(&arena);
    return rc < 0 ? blame(name, err) : 0;
}

bool layout_renames(const struct layout *layout)
{
    return layout->kind == LAYOUT_RULES && layout->rules->layers.local_numbers;
}

int layout_global_name(const struct layout *layout, uint32_t rank, const char *local,
                       struct arena *arena, const char **out, struct error *err)
{
    if (!layout_renames(layout)) {
        *out = local;
        return 0;
    }
    if (check_source_rank(layout, rank, err) < 0 ||
        rules_global_name(layout, rank / layout->stage_size, local, arena, out, err) < 0)
        return blame(local, err);
    return 0;
}

int layout_fit(struct layout *layout, const struct layout_job *job, struct error *err)
{
    if (job->ranks > LIMIT_RANKS)
        return error_set(err, ERROR_TOO_LARGE, "a job has at most %d ranks", LIMIT_RANKS);
    if ((knows_state(layout) && state_learn(layout, job, err) < 0) ||
        (layout->ops->fit && layout->ops->fit(layout, job, err) < 0))
        return -1;
    if (job->ranks > 0 && job->ranks != layout_rank_count(layout))
        return layout_mismatch(err,
                               "ranks=%" PRIu32 ", but the layout accounts for %" PRIu32
                               " ranks in %" PRIu32
                               " stage(s); correct ranks=, or give the layout of the whole job, "
                               "with every pipeline stage",
                               job->ranks, layout_rank_count(layout), layout->stage_count);
    return 0;
}

int layout_place(const struct layout *layout, const struct layout_pieces *in, struct arena *arena,
                 struct layout_placement *out, struct error *err)
{
    struct layout_placement placement = {0};

    for (size_t i = 0; i < in->count; i++)
        if (check_source_rank(layout, in->pieces[i].rank, err) < 0)
            return blame(in->name, err);
    if (layout->ops->place(layout, in, arena, &placement, err) < 0) {
        /* A cut that cannot exist is, for a source, a layout at odds with the files. */
        if (err->kind == ERROR_IMPOSSIBLE)
            error_recode(err, CODE_LAYOUT_MISMATCH);
        return blame(in->name, err);
    }
    *out = placement;
    return 0;
}
