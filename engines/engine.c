#include "engines/engine.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/limits.h"
#include "engines/assembly.h"
#include "engines/shares.h"

#define EMBEDDING "model.embed_tokens"
#define HEAD "lm_head"

static const struct form weight_form = {.suffix = "weight"};
static const struct form bias_form = {.suffix = "bias"};

/* The part of the model that is being walked: one layer, or what lies outside them. */
struct scope {
    struct assembly *assembly;
    const char *prefix;
    bool held;
};

int engine_from_name(const char *name, enum engine *out, struct error *err)
{
    if (strcmp(name, "vllm") == 0)
        *out = ENGINE_VLLM;
    else if (strcmp(name, "transformers") == 0)
        *out = ENGINE_TRANSFORMERS;
    else
        return error_set(err, ERROR_BAD_REQUEST,
                         "there is no engine \"%.100s\"; use vllm or transformers", name);
    return 0;
}

/* Adds NAME.SUFFIX, made of `count` members from `first` on. */
static int add_members(struct scope scope, const char *name, const struct module *module,
                       const struct form *form, size_t first, size_t count, struct error *err)
{
    char full_name[ASSEMBLY_NAME_SIZE];
    struct tensor_spec spec = {scope.prefix, full_name, module, form,
                               first,        count,     NULL,   scope.held};

    snprintf(full_name, sizeof full_name, "%s.%s", name, form->suffix);
    return assembly_add(scope.assembly, &spec, err);
}

static int add_form(struct scope scope, const struct module *module, const struct form *form,
                    struct error *err)
{
    const struct engine_config *config = scope.assembly->config;
    size_t count = module_member_count(module);

    if (count > 1 && (config->engine == ENGINE_VLLM || config->family->stores_joined))
        return add_members(scope, module->joined, module, form, 0, count, err);
    for (size_t i = 0; i < count; i++)
        if (add_members(scope, module->members[i].name, module, form, i, 1, err) < 0)
            return -1;
    return 0;
}

static int add_bias(struct scope scope, const struct module *module, struct error *err)
{
    struct module vector = *module;
    char name[ASSEMBLY_NAME_SIZE];
    size_t index = 0;

    if (module->bias == BIAS_OUTPUT &&
        engine_config_has_quirk(scope.assembly->config, VLLM_NO_OUTPUT_BIAS)) {
        snprintf(name, sizeof name, "%s%s.bias", scope.prefix, module->members[0].name);
        if (sources_find(scope.assembly->sources, name, &index))
            sources_drop(scope.assembly->sources, index, "vLLM ignores this bias");
        return 0;
    }
    /* A bias follows the rows, so it is whole where the columns are cut. */
    vector.columns = LENGTH_NONE;
    vector.cut = module->cut == SPLIT_ROWS ? SPLIT_ROWS : SPLIT_NONE;
    return add_form(scope, &vector, &bias_form, err);
}

static int add_projection(struct scope scope, const struct module *module, struct error *err)
{
    const struct engine_config *config = scope.assembly->config;

    for (const struct form *form = config->quantization->forms; form->suffix; form++)
        if (add_form(scope, module, form, err) < 0)
            return -1;
    return config->biases[module->bias] ? add_bias(scope, module, err) : 0;
}

static int add_norm(struct scope scope, struct member norm, struct error *err)
{
    struct module module = {.members = {norm}};

    return add_form(scope, &module, &weight_form, err);
}

static int add_stack(struct scope scope, const char *name, const struct module *module,
                     struct error *err)
{
    struct tensor_spec spec = {
        .prefix = scope.prefix,
        .name = name,
        .module = module,
        .form = &weight_form,
        .member_count = module_member_count(module),
        .experts = scope.assembly->config->family->experts,
        .held = scope.held,
    };

    return assembly_add(scope.assembly, &spec, err);
}

static int add_experts(struct scope scope, struct error *err)
{
    const struct experts *experts = scope.assembly->config->family->experts;
    /* A trainer built on Transformers saves the experts as that holds them. */
    const struct expert_names *stacked = &transformers_expert_names;
    bool vllm = scope.assembly->config->engine == ENGINE_VLLM;
    const struct expert_names *names = vllm ? &experts->vllm : stacked;
    struct module router = {
        .joined = stacked->router,
        .members = {{experts->router, LENGTH_EXPERTS}},
        .columns = LENGTH_HIDDEN,
    };
    /* Transformers' tensor-parallel plan leaves every expert whole on every rank. */
    struct module gate_up = {
        .joined = stacked->gate_up,
        .members = {{experts->gate, LENGTH_EXPERT_INNER}, {experts->up, LENGTH_EXPERT_INNER}},
        .columns = LENGTH_HIDDEN,
        .cut = vllm ? SPLIT_ROWS : SPLIT_NONE,
    };
    struct module down = {
        .joined = stacked->down,
        .members = {{experts->down, LENGTH_HIDDEN}},
        .columns = LENGTH_EXPERT_INNER,
        .cut = vllm ? SPLIT_COLUMNS : SPLIT_NONE,
    };

    if (add_members(scope, names->router, &router, &weight_form, 0, 1, err) < 0 ||
        add_stack(scope, names->gate_up, &gate_up, err) < 0)
        return -1;
    return add_stack(scope, names->down, &down, err);
}

static int add_scalars(struct scope scope, const struct scalar *scalars, struct error *err)
{
    if (!scope.held || scope.assembly->config->engine != ENGINE_VLLM)
        return 0;
    for (const struct scalar *scalar = scalars; scalar->name; scalar++)
        if (assembly_add_scalar(scope.assembly, scope.prefix, scalar, err) < 0)
            return -1;
    return 0;
}

static int add_layer(struct assembly *assembly, uint64_t layer, bool held, struct error *err)
{
    const struct engine_config *config = assembly->config;
    const struct member *norms = config->family->norms;
    char prefix[ASSEMBLY_NAME_SIZE / 4];
    struct scope scope = {assembly, prefix, held};

    snprintf(prefix, sizeof prefix, "model.layers.%" PRIu64 ".", layer);
    if (add_projection(scope, &module_qkv, err) < 0 ||
        add_projection(scope, &module_output, err) < 0 ||
        add_scalars(scope, family_attention_scales, err) < 0 ||
        add_scalars(scope, config->quantization->scalars, err) < 0 ||
        add_norm(scope, (struct member){"input_layernorm", LENGTH_HIDDEN}, err) < 0 ||
        add_norm(scope, (struct member){"post_attention_layernorm", LENGTH_HIDDEN}, err) < 0)
        return -1;
    for (size_t i = 0; i < FAMILY_NORMS && norms[i].name; i++)
        if (add_norm(scope, norms[i], err) < 0)
            return -1;
    if (config->has_experts[layer])
        return add_experts(scope, err);
    if (add_projection(scope, &module_gate_up, err) < 0)
        return -1;
    return add_projection(scope, &module_down, err);
}

static int add_vocabulary(struct assembly *assembly, const char *name, const char *source,
                          bool held, struct error *err)
{
    struct module module = {
        .members = {{source, LENGTH_VOCABULARY}}, .columns = LENGTH_HIDDEN, .cut = SPLIT_ROWS};

    return add_members((struct scope){assembly, "", held}, name, &module, &weight_form, 0, 1, err);
}

/* Loading rank files, vLLM trusts a tied config and keeps one tensor for both. */
static int drop_copy_of_embedding(struct sources *sources, size_t embedding, size_t head,
                                  struct error *err)
{
    const struct engine_request *request = sources->request;
    const struct tensor *a = &request->sources[embedding].tensor;
    const struct tensor *b = &request->sources[head].tensor;
    bool same = false;

    if (request->same_values && a->dtype == b->dtype && shape_equal(a->shape, b->shape) &&
        request->same_values(request->context, embedding, head, &same, err) < 0)
        return -1;
    if (!same)
        return error_set_code(
            err, CODE_CONFIG_MISMATCH,
            "config.json ties " HEAD ".weight to the embedding, but their values "
            "differ and vLLM would keep only one; use a config with "
            "\"tie_word_embeddings\": false, or leave the head out with exclude=");
    sources_drop(sources, head, "a copy of the embedding, to which it is tied");
    return 0;
}

/* Names the modules that the embedding and the head are read from. */
static int choose_vocabularies(struct assembly *assembly, const char **embedding, const char **head,
                               struct error *err)
{
    const struct engine_config *config = assembly->config;
    size_t embedding_index = 0;
    size_t head_index = 0;
    bool has_embedding = sources_find(assembly->sources, EMBEDDING ".weight", &embedding_index);
    bool has_head = sources_find(assembly->sources, HEAD ".weight", &head_index);

    *embedding = config->tied && has_head && !has_embedding ? HEAD : EMBEDDING;
    *head = config->tied && !has_head ? EMBEDDING : HEAD;
    if (!config->tied && engine_config_has_quirk(config, VLLM_NO_HEAD))
        return error_set(
            err, ERROR_IMPOSSIBLE,
            "vLLM always ties the head of %s to the embedding, but config.json does not",
            config->family->model_type);
    if (config->engine != ENGINE_VLLM || !config->tied || !has_embedding || !has_head)
        return 0;
    *head = EMBEDDING;
    return drop_copy_of_embedding(assembly->sources, embedding_index, head_index, err);
}

/* Adds what lies outside the layers. */
static int add_ends(struct assembly *assembly, bool first, bool last, struct error *err)
{
    const struct engine_config *config = assembly->config;
    bool everywhere = engine_config_has_quirk(config, VLLM_EMBEDDING_EVERYWHERE);
    bool holds_embedding = first || everywhere || (last && config->tied);
    bool holds_head = (last || engine_config_has_quirk(config, VLLM_HEAD_EVERYWHERE)) &&
                      !engine_config_has_quirk(config, VLLM_NO_HEAD);
    struct scope norm_scope = {assembly, "", last || everywhere};
    const char *embedding = NULL;
    const char *head = NULL;

    /* Of two names for one tensor, vLLM's files keep the one that sorts first. */
    if (config->engine == ENGINE_VLLM && config->tied && holds_head)
        holds_embedding = false;
    if (choose_vocabularies(assembly, &embedding, &head, err) < 0)
        return -1;

    /* A source that serves as both is looked for once, so that it is missing only once. */
    bool same_source = strcmp(embedding, head) == 0;
    size_t missing = assembly->sources->missing_count;

    if (add_vocabulary(assembly, EMBEDDING, embedding, holds_embedding, err) < 0)
        return -1;
    if (!(same_source && assembly->sources->missing_count > missing) &&
        add_vocabulary(assembly, HEAD, head, holds_head, err) < 0)
        return -1;
    return add_norm(norm_scope, (struct member){"model.norm", LENGTH_HIDDEN}, err);
}

static int add_model(struct assembly *assembly, uint64_t pp, uint64_t stage, struct error *err)
{
    struct interval held = shares_of_layers(assembly->config, pp, stage);

    if (add_ends(assembly, stage == 0, stage == pp - 1, err) < 0)
        return -1;
    for (uint64_t layer = 0; layer < assembly->config->layers; layer++)
        if (add_layer(assembly, layer, layer >= held.start && layer < held.end, err) < 0)
            return -1;
    return 0;
}

static int check_rank(const struct engine_request *request, struct error *err)
{
    uint64_t ranks = 0;

    if (!checked_mul(request->tp, request->pp, &ranks) || ranks == 0 || ranks > LIMIT_RANKS)
        return error_set(err, ERROR_BAD_REQUEST, "tp x pp must be from 1 to %d", LIMIT_RANKS);
    if (request->rank >= ranks)
        return error_set(err, ERROR_BAD_REQUEST,
                         "there is no rank %" PRIu64 ": tp=%" PRIu64 " and pp=%" PRIu64
                         " have ranks 0 to %" PRIu64,
                         request->rank, request->tp, request->pp, ranks - 1);
    return 0;
}

static const char *file_name(const struct engine_request *request, struct arena *arena,
                             struct error *err)
{
    if (request->engine == ENGINE_TRANSFORMERS)
        return arena_format(arena, err, "model-rank-%" PRIu64 ".safetensors", request->rank);
    if (request->pp == 1)
        return arena_format(arena, err, "model-rank-%" PRIu64 "-part-0.safetensors", request->rank);
    return arena_format(arena, err, "model-pp-%" PRIu64 "-tp-%" PRIu64 "-part-0.safetensors",
                        request->rank / request->tp, request->rank % request->tp);
}

int engine_plan(const struct engine_request *request, struct arena *arena, struct engine_plan *out,
                struct error *err)
{
    struct engine_config config;
    struct sources sources = {0};
    struct assembly assembly = {
        .config = &config, .sources = &sources, .tp = request->tp, .model_dtype = DTYPE_F32};
    struct engine_plan plan = {0};
    int rc = -1;

    if (check_rank(request, err) < 0 ||
        engine_config_parse(request->config, request->engine, &config, err) < 0 ||
        shares_check(&config, request->tp, request->pp, err) < 0)
        return -1;
    assembly.tensor_rank = request->rank % request->tp;
    if (sources_init(&sources, request, arena, err) < 0 ||
        add_model(&assembly, request->pp, request->rank / request->tp, err) < 0 ||
        sources_finish(&sources, &plan, err) < 0)
        goto out;
    plan.file_name = file_name(request, arena, err);
    if (!plan.file_name)
        goto out;
    named_expr_sort(assembly.tensors, assembly.count);
    plan.tensors = assembly.tensors;
    plan.tensor_count = assembly.count;
    *out = plan;
    rc = 0;
out:
    sources_release(&sources);
    return rc;
}
