#include "engines/config.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/python_json.h"

/* AWQ packs this many 4-bit values into each 32-bit word. */
enum { AWQ_BITS = 4, AWQ_PER_WORD = 8 };

static bool is_unset(const json_t *value)
{
    return !value || json_is_null(value);
}

static bool is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && strcasecmp(json_string_value(value), text) == 0;
}

static bool get_length(const json_t *value, uint64_t *out)
{
    return json_get_u64(value, out) && *out >= 1 && *out <= CONFIG_MAX_LENGTH;
}

/* A fallback of 0 means that the key is required. */
static int read_length(const json_t *root, const char *key, uint64_t fallback, uint64_t *out,
                       struct error *err)
{
    const json_t *value = json_object_get(root, key);

    if (is_unset(value) && fallback) {
        *out = fallback;
        return 0;
    }
    if (!get_length(value, out))
        return error_set(err, ERROR_BAD_FORMAT, "\"%s\" must be a whole number from 1 to %d", key,
                         CONFIG_MAX_LENGTH);
    return 0;
}

static int read_flag(const json_t *root, const char *key, bool fallback, bool *out,
                     struct error *err)
{
    const json_t *value = json_object_get(root, key);

    if (!is_unset(value) && !json_is_boolean(value))
        return error_set(err, ERROR_BAD_FORMAT, "\"%s\" must be true or false", key);
    *out = value ? json_is_true(value) : fallback;
    return 0;
}

static int refuse_family(const char *model_type, struct error *err)
{
    struct buffer known = {0};
    int rc = 0;

    for (const struct family *family = families; family->model_type && rc == 0; family++)
        rc = buffer_printf(&known, err, "%s%s", known.size ? ", " : "", family->model_type);
    if (rc == 0)
        error_record(err, CODE_UNKNOWN_MODEL,
                     "there is no built-in plan for model type \"%.100s\", only for %s; "
                     "describe the cut in a layout and use layout=",
                     model_type, buffer_text(&known));
    buffer_release(&known);
    return -1;
}

static int read_family(const json_t *root, struct engine_config *config, struct error *err)
{
    const char *model_type = json_string_value(json_object_get(root, "model_type"));
    const char *architecture =
        json_string_value(json_array_get(json_object_get(root, "architectures"), 0));
    const struct family *family = model_type ? family_find(model_type) : NULL;

    if (!model_type)
        return error_set(err, ERROR_BAD_FORMAT, "it must be an object with a \"model_type\"");
    if (!family)
        return refuse_family(model_type, err);
    /* vLLM picks its class by this name, and another class holds other tensors. */
    if (architecture && strcmp(architecture, family->architecture) != 0)
        return error_set_code(err, CODE_UNKNOWN_MODEL,
                              "the built-in plan for model type \"%s\" is for %s, not %.100s; "
                              "describe the cut in a layout and use layout=",
                              model_type, family->architecture, architecture);
    config->family = family;
    return 0;
}

static int read_attention(const json_t *root, struct engine_config *config, struct error *err)
{
    const struct family *family = config->family;
    uint64_t *lengths = config->lengths;

    if (read_length(root, "hidden_size", 0, &lengths[LENGTH_HIDDEN], err) < 0 ||
        read_length(root, "num_attention_heads", 0, &config->heads, err) < 0)
        return -1;

    /* An explicit null means one KV head per attention head, whatever the family's default. */
    bool by_default = family->default_kv_heads && !json_object_get(root, "num_key_value_heads");
    uint64_t kv_heads = by_default ? family->default_kv_heads : config->heads;
    uint64_t head =
        family->default_head ? family->default_head : lengths[LENGTH_HIDDEN] / config->heads;

    if (read_length(root, "num_key_value_heads", kv_heads, &config->kv_heads, err) < 0 ||
        read_length(root, "head_dim", head, &lengths[LENGTH_HEAD], err) < 0)
        return -1;
    if (config->heads % config->kv_heads != 0)
        return error_set(err, ERROR_BAD_FORMAT,
                         "%" PRIu64 " attention heads cannot share %" PRIu64 " KV heads evenly",
                         config->heads, config->kv_heads);
    lengths[LENGTH_QUERIES] = config->heads * lengths[LENGTH_HEAD];
    lengths[LENGTH_KEYS] = config->kv_heads * lengths[LENGTH_HEAD];
    return 0;
}

static int read_expert_layers(const json_t *root, struct engine_config *config, struct error *err)
{
    const json_t *dense = NULL;
    uint64_t step = 1;

    if (config->family->experts->may_skip_layers) {
        dense = json_object_get(root, "mlp_only_layers");
        if (read_length(root, "decoder_sparse_step", 1, &step, err) < 0)
            return -1;
    }
    for (uint64_t layer = 0; layer < config->layers; layer++)
        config->has_experts[layer] = (layer + 1) % step == 0;

    bool valid = is_unset(dense) || json_is_array(dense);

    for (size_t i = 0; valid && i < json_array_size(dense); i++) {
        uint64_t layer = 0;

        valid = json_get_u64(json_array_get(dense, i), &layer);
        if (valid && layer < config->layers)
            config->has_experts[layer] = false;
    }
    return valid ? 0 : error_set(err, ERROR_BAD_FORMAT, "\"mlp_only_layers\" must list numbers");
}

static int read_experts(const json_t *root, struct engine_config *config, struct error *err)
{
    const struct experts *experts = config->family->experts;
    /* Transformers 5 saves the count under this name for every family. */
    const char *common = "num_local_experts";
    const char *count_key = json_object_get(root, common) ? common : experts->count_key;

    if (read_length(root, count_key, 0, &config->lengths[LENGTH_EXPERTS], err) < 0 ||
        read_length(root, experts->inner_key, 0, &config->lengths[LENGTH_EXPERT_INNER], err) < 0)
        return -1;
    return read_expert_layers(root, config, err);
}

static int read_layers(const json_t *root, struct engine_config *config, struct error *err)
{
    bool some_dense = false;

    if (read_length(root, "num_hidden_layers", 0, &config->layers, err) < 0)
        return -1;
    if (config->layers > CONFIG_MAX_LAYERS)
        return error_set(err, ERROR_TOO_LARGE, "%" PRIu64 " layers are past the limit of %d",
                         config->layers, CONFIG_MAX_LAYERS);
    if (config->family->experts && read_experts(root, config, err) < 0)
        return -1;
    for (uint64_t layer = 0; layer < config->layers; layer++)
        some_dense |= !config->has_experts[layer];
    if (!some_dense)
        return 0;
    return read_length(root, "intermediate_size", 0, &config->lengths[LENGTH_INNER], err);
}

static int read_biases(const json_t *root, struct engine_config *config, struct error *err)
{
    for (size_t bias = 0; bias < BIAS_COUNT; bias++) {
        const char *key = config->family->bias_keys[bias];

        if (key && strcmp(key, FAMILY_ALWAYS) == 0)
            config->biases[bias] = true;
        else if (key && read_flag(root, key, false, &config->biases[bias], err) < 0)
            return -1;
    }
    return 0;
}

static bool read_awq(const json_t *method, struct engine_config *config)
{
    const json_t *version = json_object_get(method, "version");

    config->quantization = &quantization_awq;
    config->packing[PACK_WORD] = AWQ_PER_WORD;
    return json_integer_value(json_object_get(method, "bits")) == AWQ_BITS &&
           json_is_true(json_object_get(method, "zero_point")) &&
           (is_unset(version) || is_text(version, "gemm")) &&
           get_length(json_object_get(method, "group_size"), &config->packing[PACK_COLUMN_BLOCK]);
}

static bool read_block_fp8(const json_t *method, struct engine_config *config)
{
    const json_t *block = json_object_get(method, "weight_block_size");

    config->quantization = &quantization_block_fp8;
    return is_text(json_object_get(method, "activation_scheme"), "dynamic") &&
           json_array_size(block) == 2 &&
           get_length(json_array_get(block, 0), &config->packing[PACK_ROW_BLOCK]) &&
           get_length(json_array_get(block, 1), &config->packing[PACK_COLUMN_BLOCK]);
}

static int read_quantization(const json_t *root, struct engine_config *config, struct error *err)
{
    const json_t *method = json_object_get(root, "quantization_config");
    const json_t *name = json_object_get(method, "quant_method");

    config->quantization = &quantization_none;
    for (size_t i = 0; i < PACK_COUNT; i++)
        config->packing[i] = 1;
    if (is_unset(method))
        return 0;
    if (config->engine == ENGINE_VLLM && config->family->may_be_quantized &&
        ((is_text(name, "awq") && read_awq(method, config)) ||
         (is_text(name, "fp8") && read_block_fp8(method, config))))
        return 0;
    return error_set_code(err, CODE_UNKNOWN_QUANTIZATION,
                          "this engine has no built-in plan for %s with this \"%.100s\" "
                          "quantization; engine=vllm has one for llama in 4-bit GEMM AWQ with "
                          "groups and zero points, or in block FP8 with dynamic activations; "
                          "otherwise describe the cut in a layout and use layout=",
                          config->family->model_type,
                          json_is_string(name) ? json_string_value(name) : "unnamed");
}

int engine_config_parse(struct bytes text, enum engine engine, struct engine_config *out,
                        struct error *err)
{
    struct engine_config config = {.engine = engine};
    json_t *root = NULL;
    int rc = -1;

    if (python_json_parse(text, &root, err) < 0 || read_family(root, &config, err) < 0 ||
        read_quantization(root, &config, err) < 0 || read_attention(root, &config, err) < 0 ||
        read_layers(root, &config, err) < 0 || read_biases(root, &config, err) < 0 ||
        read_length(root, "vocab_size", 0, &config.lengths[LENGTH_VOCABULARY], err) < 0 ||
        read_flag(root, "tie_word_embeddings", config.family->default_tied, &config.tied, err) < 0)
        goto out;
    *out = config;
    rc = 0;
out:
    json_decref(root);
    return rc < 0 ? error_wrap(err, "config.json") : 0;
}

bool engine_config_has_quirk(const struct engine_config *config, enum vllm_quirk quirk)
{
    return config->engine == ENGINE_VLLM && (config->family->vllm_quirks & quirk) != 0;
}
