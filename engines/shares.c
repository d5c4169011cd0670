#include "engines/shares.h"

#include <assert.h>
#include <inttypes.h>

#include "base/checked.h"
#include "base/limits.h"

enum { VLLM_VOCABULARY_STEP = 64 };

/* Why a size does not fit: it does not divide `count` of `what`. */
struct obstacle {
    const char *what; /* NULL if the size fits. */
    uint64_t count;
};

static uint64_t padded_vocabulary(const struct engine_config *config)
{
    return div_ceil_u64(config->lengths[LENGTH_VOCABULARY], VLLM_VOCABULARY_STEP) *
           VLLM_VOCABULARY_STEP;
}

static struct obstacle quantization_obstacle(const struct engine_config *config, uint64_t tp)
{
    static const struct {
        enum length length;
        enum packing packing;
        const char *what;
    } cuts[] = {
        {LENGTH_QUERIES, PACK_COLUMN_BLOCK, "columns of o_proj into whole quantization groups"},
        {LENGTH_INNER, PACK_COLUMN_BLOCK, "columns of down_proj into whole quantization groups"},
        {LENGTH_QUERIES, PACK_ROW_BLOCK, "rows of q_proj into whole quantization blocks"},
        {LENGTH_KEYS, PACK_ROW_BLOCK, "rows of k_proj into whole quantization blocks"},
        {LENGTH_INNER, PACK_ROW_BLOCK, "rows of gate_proj into whole quantization blocks"},
        {LENGTH_QUERIES, PACK_WORD, "rows of q_proj into whole packed words"},
        {LENGTH_KEYS, PACK_WORD, "rows of k_proj into whole packed words"},
        {LENGTH_INNER, PACK_WORD, "rows of gate_proj into whole packed words"},
    };

    for (size_t i = 0; i < COUNT_OF(cuts); i++) {
        struct interval share = shares_of_length(config, cuts[i].length, tp, 0);

        if ((share.end - share.start) % config->packing[cuts[i].packing] != 0)
            return (struct obstacle){cuts[i].what, config->lengths[cuts[i].length]};
    }
    return (struct obstacle){0};
}

static struct obstacle find_obstacle(const struct engine_config *config, uint64_t tp)
{
    const uint64_t *lengths = config->lengths;
    bool vllm = config->engine == ENGINE_VLLM;

    if (config->heads % tp != 0)
        return (struct obstacle){"attention heads", config->heads};
    if (config->kv_heads % tp != 0 && !(vllm && tp % config->kv_heads == 0))
        return (struct obstacle){"KV heads", config->kv_heads};
    /* Transformers cuts every other length unevenly if it must. */
    if (!vllm)
        return (struct obstacle){0};
    if (lengths[LENGTH_INNER] % tp != 0)
        return (struct obstacle){"rows of gate_proj", lengths[LENGTH_INNER]};
    if (lengths[LENGTH_EXPERT_INNER] % tp != 0)
        return (struct obstacle){"rows of each expert", lengths[LENGTH_EXPERT_INNER]};
    if (engine_config_has_quirk(config, VLLM_EXPERT_PER_RANK) && tp > lengths[LENGTH_EXPERTS])
        return (struct obstacle){"experts", lengths[LENGTH_EXPERTS]};
    if (padded_vocabulary(config) % tp != 0)
        return (struct obstacle){"rows of the padded vocabulary", padded_vocabulary(config)};
    return quantization_obstacle(config, tp);
}

static int refuse_size(const struct engine_config *config, uint64_t tp, struct obstacle obstacle,
                       struct error *err)
{
    struct buffer fitting = {0};
    int rc = 0;

    for (uint64_t size = 1; size <= min_u64(config->heads, LIMIT_RANKS) && rc == 0; size++)
        if (!find_obstacle(config, size).what)
            rc = buffer_printf(&fitting, err, "%s%" PRIu64, fitting.size ? ", " : "", size);
    if (rc == 0)
        error_record(err, CODE_IMPOSSIBLE,
                     "tp=%" PRIu64 " does not divide the %" PRIu64 " %s; sizes that fit: %s", tp,
                     obstacle.count, obstacle.what, fitting.size ? buffer_text(&fitting) : "none");
    buffer_release(&fitting);
    return -1;
}

int shares_check(const struct engine_config *config, uint64_t tp, uint64_t pp, struct error *err)
{
    struct obstacle obstacle = find_obstacle(config, tp);

    if (obstacle.what)
        return refuse_size(config, tp, obstacle, err);
    if (pp > config->layers)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "pp=%" PRIu64
                         " leaves a stage with no layer; sizes that fit: 1 to %" PRIu64,
                         pp, config->layers);
    return 0;
}

struct interval shares_chunk(uint64_t length, uint64_t count, uint64_t index)
{
    assert(index < count);

    uint64_t size = div_ceil_u64(length, count);

    return (struct interval){min_u64(index * size, length), min_u64((index + 1) * size, length)};
}

struct interval shares_of_length(const struct engine_config *config, enum length length,
                                 uint64_t tp, uint64_t rank)
{
    if (length == LENGTH_VOCABULARY && config->engine == ENGINE_VLLM)
        return shares_chunk(padded_vocabulary(config), tp, rank);
    if (length == LENGTH_KEYS && tp > config->kv_heads)
        return shares_chunk(config->lengths[length], config->kv_heads,
                            rank * config->kv_heads / tp);
    return shares_chunk(config->lengths[length], tp, rank);
}

struct interval shares_of_layers(const struct engine_config *config, uint64_t pp, uint64_t stage)
{
    uint64_t each = config->layers / pp;
    uint64_t extra = config->layers % pp;
    /* The layers that are left over go to neighbouring stages, one each: in Transformers from
     * the first stage on, and in vLLM up to the one before the last. */
    uint64_t first = config->engine == ENGINE_VLLM ? pp - 1 - extra : 0;
    uint64_t earlier = stage > first ? min_u64(stage - first, extra) : 0;
    uint64_t start = stage * each + earlier;

    return (struct interval){start, start + each + (stage >= first && stage < first + extra)};
}
