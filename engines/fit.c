#include "engines/fit.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/checked.h"
#include "base/mem.h"
#include "base/python_json.h"
#include "base/role.h"
#include "base/text.h"
#include "engines/config.h"

enum { FIT_NAME_SIZE = 192 };

enum class_head { HEAD_NONE, HEAD_LANGUAGE, HEAD_SCORE };

/* The classes of every family, by what follows the family's name. */
static const struct {
    const char *suffix;
    enum class_head head;
} classes[] = {
    {"ForCausalLM", HEAD_LANGUAGE},
    {"Model", HEAD_NONE},
    {"ForSequenceClassification", HEAD_SCORE},
    {"ForTokenClassification", HEAD_SCORE},
};

/* One walk over the weights that a config asks for. */
struct fit {
    struct engine_config config;
    const struct tensor *tensors;
    size_t count;
    struct table by_name;
    struct table modules; /* What precedes each dot in a name. */
    bool *used;
    const char *body; /* "model.", or "" in a base model. Transformers loads either as the other. */
    enum class_head head;
    bool quantized;
    bool has_own_code; /* Such code may have a place for more weights. */
};

static int refuse_missing(const char *what, const char *name, struct error *err)
{
    return error_set_code(err, CODE_MISSING_TENSOR,
                          "it needs %s %s, which from_pretrained would fill with random values; "
                          "check config=, name_map= and the filters",
                          what, name);
}

static bool has(const struct fit *fit, const char *prefix, const char *name)
{
    char full[2 * FIT_NAME_SIZE];

    snprintf(full, sizeof full, "%s%s", prefix, name);
    return table_get_text(&fit->by_name, full, NULL);
}

/* The tensor PREFIX NAME SUFFIX must exist, and have the shape unless that has no dimensions. */
static int need(struct fit *fit, const char *prefix, const char *name, const char *suffix,
                struct shape shape, struct error *err)
{
    char full[2 * FIT_NAME_SIZE], found[SHAPE_TEXT_SIZE], wanted[SHAPE_TEXT_SIZE];
    size_t index = 0;

    snprintf(full, sizeof full, "%s%s%s", prefix, name, suffix);
    if (!table_get_text(&fit->by_name, full, &index))
        return refuse_missing("tensor", full, err);
    if (shape.ndim > 0 && !shape_equal(fit->tensors[index].shape, shape))
        return error_set_code(err, CODE_CONFIG_MISMATCH,
                              "it gives tensor %s the shape %s, not %s; check config=, name_map= "
                              "and the source layout",
                              full, shape_text(shape, wanted),
                              shape_text(fit->tensors[index].shape, found));
    fit->used[index] = true;
    return 0;
}

static bool has_module(const struct fit *fit, const char *prefix, const char *name)
{
    char full[2 * FIT_NAME_SIZE];

    snprintf(full, sizeof full, "%s%s", prefix, name);
    return table_get_text(&fit->modules, full, NULL);
}

/* Each method has its own tensors for a matrix, but all keep them under the module's name. */
static int need_quantized(const struct fit *fit, const char *prefix, const char *name,
                          struct error *err)
{
    char full[2 * FIT_NAME_SIZE];

    snprintf(full, sizeof full, "%s%s", prefix, name);
    return has_module(fit, "", full) ? 0 : refuse_missing("the tensors of", full, err);
}

/* A matrix, or with LENGTH_NONE for its columns a vector; and a bias if `bias` is set. */
static int need_weight(struct fit *fit, const char *prefix, const char *name, uint64_t rows,
                       enum length columns, bool bias, struct error *err)
{
    const uint64_t dims[] = {rows, fit->config.lengths[columns]};

    if (fit->quantized && columns != LENGTH_NONE)
        return need_quantized(fit, prefix, name, err);
    if (need(fit, prefix, name, ".weight", (struct shape){columns ? 2 : 1, dims}, err) < 0)
        return -1;
    return bias ? need(fit, prefix, name, ".bias", (struct shape){1, dims}, err) : 0;
}

static int need_module(struct fit *fit, const char *prefix, const struct module *module,
                       struct error *err)
{
    bool joined = module->joined && fit->config.family->stores_joined;
    bool bias = fit->config.biases[module->bias];
    uint64_t total = 0;

    for (size_t i = 0; i < module_member_count(module); i++) {
        const struct member *member = &module->members[i];
        uint64_t rows = fit->config.lengths[member->rows];

        total += rows;
        if (!joined && need_weight(fit, prefix, member->name, rows, module->columns, bias, err) < 0)
            return -1;
    }
    return joined ? need_weight(fit, prefix, module->joined, total, module->columns, bias, err) : 0;
}

static int need_norm(struct fit *fit, const char *prefix, struct member norm, struct error *err)
{
    return need_module(fit, prefix, &(struct module){.members = {norm}}, err);
}

/* Checkpoints hold each expert on its own, or all of them in two stacks as Transformers does. */
static int need_experts(struct fit *fit, const char *prefix, struct error *err)
{
    const struct experts *experts = fit->config.family->experts;
    const struct expert_names *stacks = &transformers_expert_names;
    const uint64_t *lengths = fit->config.lengths;
    uint64_t count = lengths[LENGTH_EXPERTS], inner = lengths[LENGTH_EXPERT_INNER];
    const uint64_t gate_up[] = {count, 2 * inner, lengths[LENGTH_HIDDEN]};
    const uint64_t down[] = {count, lengths[LENGTH_HIDDEN], inner};
    const struct module gate_and_up = {
        .members = {{experts->gate, LENGTH_EXPERT_INNER}, {experts->up, LENGTH_EXPERT_INNER}},
        .columns = LENGTH_HIDDEN,
    };
    char name[FIT_NAME_SIZE];

    snprintf(name, sizeof name, "%s.weight", stacks->router);
    if (need_weight(fit, prefix, has(fit, prefix, name) ? stacks->router : experts->router, count,
                    LENGTH_HIDDEN, false, err) < 0)
        return -1;
    if (has(fit, prefix, stacks->gate_up))
        return need(fit, prefix, stacks->gate_up, "", (struct shape){3, gate_up}, err) < 0
                   ? -1
                   : need(fit, prefix, stacks->down, "", (struct shape){3, down}, err);
    for (uint64_t expert = 0; expert < count; expert++) {
        snprintf(name, sizeof name, "%s%s.%" PRIu64 ".", prefix, experts->prefix, expert);
        if (need_module(fit, name, &gate_and_up, err) < 0 ||
            need_weight(fit, name, experts->down, lengths[LENGTH_HIDDEN], LENGTH_EXPERT_INNER,
                        false, err) < 0)
            return -1;
    }
    return 0;
}

static int need_layer(struct fit *fit, uint64_t layer, struct error *err)
{
    const struct member *norms = fit->config.family->norms;
    char prefix[FIT_NAME_SIZE / 4];

    snprintf(prefix, sizeof prefix, "%slayers.%" PRIu64 ".", fit->body, layer);
    if (need_module(fit, prefix, &module_qkv, err) < 0 ||
        need_module(fit, prefix, &module_output, err) < 0 ||
        need_norm(fit, prefix, (struct member){"input_layernorm", LENGTH_HIDDEN}, err) < 0 ||
        need_norm(fit, prefix, (struct member){"post_attention_layernorm", LENGTH_HIDDEN}, err) < 0)
        return -1;
    for (size_t i = 0; i < FAMILY_NORMS && norms[i].name; i++)
        if (need_norm(fit, prefix, norms[i], err) < 0)
            return -1;
    if (fit->config.has_experts[layer])
        return fit->quantized ? 0 : need_experts(fit, prefix, err);
    if (need_module(fit, prefix, &module_gate_up, err) < 0)
        return -1;
    return need_module(fit, prefix, &module_down, err);
}

static int need_vocabulary(struct fit *fit, const char *prefix, const char *name, struct error *err)
{
    return need_weight(fit, prefix, name, fit->config.lengths[LENGTH_VOCABULARY], LENGTH_HIDDEN,
                       false, err);
}

/* Embedding and reward models often keep the class name of the language model that they came
 * from. They are told by names without "model.", and by a head of scores. */
static int need_ends(struct fit *fit, struct error *err)
{
    bool language = fit->head == HEAD_LANGUAGE && *fit->body && !has_module(fit, "", "score");
    bool has_head = has_module(fit, "", "lm_head");
    bool head_stands_in =
        language && fit->config.tied && has_head && !has_module(fit, fit->body, "embed_tokens");

    if (!head_stands_in && need_vocabulary(fit, fit->body, "embed_tokens", err) < 0)
        return -1;
    if (language && (has_head || !fit->config.tied) && need_vocabulary(fit, "", "lm_head", err) < 0)
        return -1;
    if (fit->head == HEAD_SCORE &&
        (fit->quantized ? need_quantized(fit, "", "score", err)
                        : need(fit, "", "score", ".weight", (struct shape){0}, err)) < 0)
        return -1;
    return need_norm(fit, fit->body, (struct member){"norm", LENGTH_HIDDEN}, err);
}

/* A weight outside the layers may be a head for other code. One inside them changes the result. */
static int refuse_ignored(const struct fit *fit, struct error *err)
{
    for (size_t i = 0; i < fit->count; i++) {
        const char *name = fit->tensors[i].name;

        if (!fit->used[i] && text_starts_with(name, *fit->body ? "model.layers." : "layers.") &&
            (text_ends_with(name, ".weight") || text_ends_with(name, ".bias")))
            return error_set_code(err, CODE_UNKNOWN_TENSOR,
                                  "it has no place for tensor %.400s, which from_pretrained would "
                                  "ignore; check config=, or leave the tensor out with exclude=",
                                  name);
    }
    return 0;
}

static int need_model(struct fit *fit, struct error *err)
{
    if (need_ends(fit, err) < 0)
        return -1;
    for (uint64_t layer = 0; layer < fit->config.layers; layer++)
        if (need_layer(fit, layer, err) < 0)
            return -1;
    return fit->quantized || fit->has_own_code ? 0 : refuse_ignored(fit, err);
}

/* Whether the config names a known class of a known family. With no class, it is the language
 * model's. */
static bool read_class(const json_t *root, enum class_head *head)
{
    const char *type = json_string_value(json_object_get(root, "model_type"));
    const char *name = json_string_value(json_array_get(json_object_get(root, "architectures"), 0));
    const struct family *family = type ? family_find(type) : NULL;

    if (!family)
        return false;
    name = name ? name : family->architecture;

    size_t stem = strlen(family->architecture) - strlen(classes[0].suffix);

    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        *head = classes[i].head;
        if (!strncasecmp(name, family->architecture, stem) &&
            !strcmp(name + stem, classes[i].suffix))
            return true;
    }
    return false;
}

static int index_tensors(struct fit *fit, struct error *err)
{
    fit->used = mem_alloc(fit->count, sizeof *fit->used, err);
    if (!fit->used)
        return -1;
    for (size_t i = 0; i < fit->count; i++) {
        const char *name = fit->tensors[i].name, *dot = name;

        if (table_put_text(&fit->by_name, name, i, err) < 0)
            return -1;
        for (; (dot = strchr(dot, '.')) && dot - name < FIT_NAME_SIZE; dot++)
            if (table_put(&fit->modules, name, (size_t)(dot - name), i, err) < 0)
                return -1;
    }
    /* Some tools describe their quantization in a file of their own. */
    for (size_t i = 0; i < fit->count && !fit->quantized; i++)
        fit->quantized = role_of_tensor(&fit->tensors[i], role_lookup_in(&fit->by_name)).kind ==
                         ROLE_QUANTIZATION;
    fit->body = has(fit, "", "norm.weight") && !has(fit, "model.", "norm.weight") ? "" : "model.";
    return 0;
}

static int check_known(struct fit *fit, json_t *root, struct error *err)
{
    struct buffer sizes = {0};

    fit->quantized = json_is_object(json_object_get(root, "quantization_config")) ||
                     json_is_object(json_object_get(root, "compression_config"));
    fit->has_own_code = json_object_get(root, "auto_map") != NULL;
    /* The engines' reader refuses classes and quantizations that they have no plan for. */
    json_object_del(root, "architectures");
    json_object_del(root, "quantization_config");

    int rc = index_tensors(fit, err) < 0 ? -1 : json_append(&sizes, root, err);

    if (rc == 0) {
        if (engine_config_parse((struct bytes){sizes.data, sizes.size}, ENGINE_TRANSFORMERS,
                                &fit->config, err) == 0)
            rc = need_model(fit, err);
        else if (err->kind == ERROR_NO_MEMORY)
            rc = -1;
        else /* Transformers has defaults for absent sizes, but any such model has this norm. */
            rc = need(fit, fit->body, "norm", ".weight", (struct shape){0}, err);
    }
    buffer_release(&sizes);
    return rc;
}

int fit_check(struct bytes config, const struct tensor *tensors, size_t count, struct error *err)
{
    struct fit fit = {.tensors = tensors, .count = count};
    json_t *root = NULL;

    /* Transformers raises an error of its own for a config that it cannot read. */
    if (python_json_parse(config, &root, err) < 0)
        return err->kind == ERROR_NO_MEMORY ? -1 : 0;

    int rc = read_class(root, &fit.head) ? check_known(&fit, root, err) : 0;

    mem_free(fit.used);
    table_release(&fit.by_name);
    table_release(&fit.modules);
    json_decref(root);
    return rc;
}
