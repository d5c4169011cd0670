#include "base/role.h"

#include <string.h>

#include "base/checked.h"
#include "base/glob.h"

/* A name is not NUL-terminated once a part of it has been set aside. */
struct name_part {
    const char *text;
    size_t size;
};

/* What must hold, beyond the spelling, for a convention to apply. */
enum role_evidence {
    BY_NAME,      /* Nothing: no model names a weight so. */
    BY_WEIGHT,    /* The weight that it would belong to exists. */
    BY_COMPANION, /* So does the name that has `companion` in this word's place. */
};

struct role_word {
    struct name_part word;
    enum role_kind kind;
    enum role_evidence evidence;
    const char *companion;
    enum role_factor factor;
};

#define WORD(text)                                                                                 \
    {                                                                                              \
        text, sizeof(text) - 1                                                                     \
    }
#define ROW(text, kind, evidence, companion)                                                       \
    {                                                                                              \
        WORD(text), kind, evidence, companion, ROLE_UNFACTORED                                     \
    }
#define STATE(text, evidence) ROW(text, ROLE_OPTIMIZER_STATE, evidence, NULL)
#define STATE_BESIDE(text, companion) ROW(text, ROLE_OPTIMIZER_STATE, BY_COMPANION, companion)
#define FACTORED(text, evidence, factor)                                                           \
    {                                                                                              \
        WORD(text), ROLE_OPTIMIZER_STATE, evidence, NULL, factor                                   \
    }
#define SCALE(text) ROW(text, ROLE_QUANTIZATION, BY_NAME, NULL)
#define SCALE_BESIDE(text, companion) ROW(text, ROLE_QUANTIZATION, BY_COMPANION, companion)
#define STEP(text) ROW(text, ROLE_STEP_COUNTER, BY_NAME, NULL)
#define EPOCH(text) ROW(text, ROLE_EPOCH_COUNTER, BY_NAME, NULL)
#define TRAINING(text) ROW(text, ROLE_TRAINING_STATE, BY_NAME, NULL)

/* What stands before a weight's name. A word comes before the shorter ones that it begins with. */
static const struct role_word prefixes[] = {
    /* MindSpore's optimizers and its gradient accumulation. */
    STATE("accu_grads.", BY_NAME),
    STATE("accum.", BY_WEIGHT),
    STATE("accum_update.", BY_NAME),
    STATE("adam_m.", BY_NAME),
    STATE("adam_v.", BY_NAME),
    STATE_BESIDE("ax.", "mu_"),
    STATE("ax_.", BY_NAME),
    STATE_BESIDE("eta_", "mu_"),
    STATE("exp_avg.", BY_NAME),
    STATE("exp_avg_sq.", BY_NAME),
    STATE("exp_inf.", BY_NAME),
    STATE("grad_accumulation.", BY_NAME),
    STATE("lamb_m.", BY_NAME),
    STATE("lamb_v.", BY_NAME),
    STATE_BESIDE("linear.", "moments."),
    STATE("max_exp_avg_sq.", BY_NAME),
    STATE("mean_grad.", BY_NAME),
    STATE("mean_square.", BY_WEIGHT),
    STATE("moment.", BY_WEIGHT),
    STATE("moment1.", BY_NAME),
    STATE("moment2.", BY_NAME),
    STATE("moments.", BY_WEIGHT),
    STATE("momentum_buf.", BY_NAME),
    STATE_BESIDE("mu_product_", "exp_avg."),
    STATE_BESIDE("mu_", "eta_"),
    STATE_BESIDE("prev.", "step_size."),
    STATE_BESIDE("stat.", "accum."),
    STATE_BESIDE("step_size.", "prev."),
    STATE("vhat.", BY_NAME),
    /* Adafactor and MindFormers' CAME, which join the two names with no dot. */
    FACTORED("exp_avg_insta_col_", BY_NAME, ROLE_BY_COLUMNS),
    FACTORED("exp_avg_insta_row_", BY_NAME, ROLE_BY_ROWS),
    FACTORED("exp_avg_sq_col_", BY_NAME, ROLE_BY_COLUMNS),
    FACTORED("exp_avg_sq_row_", BY_NAME, ROLE_BY_ROWS),
    STATE("exp_avg_sq_", BY_NAME),
    /* MindFormers' Muon and PMA. */
    STATE("muon_m.", BY_NAME),
    STATE("pma_weight_ema.", BY_NAME),
    STATE("pma_weight_sma.", BY_NAME),
    /* Master weights. */
    STATE("fp32_param.", BY_NAME),
    STATE("fp32_params.", BY_NAME),
    STATE("fp32_weight.", BY_WEIGHT),
    STATE("main_param.", BY_WEIGHT),
    STATE("master_param.", BY_WEIGHT),
    STATE("master_params.", BY_WEIGHT),
    STATE("master_weight.", BY_WEIGHT),
    STATE("master_weights.", BY_WEIGHT),
};

/* The last word of a name. Optimizer state has its weight's name before it. */
static const struct role_word last_words[] = {
    /* The keys of the state that PyTorch's optimizers keep for each weight. */
    STATE("acc_delta", BY_NAME),
    STATE("ax", BY_WEIGHT),
    FACTORED("col_var", BY_WEIGHT, ROLE_BY_COLUMNS),
    STATE("eta", BY_WEIGHT),
    STATE("exp_avg", BY_NAME),
    STATE("exp_avg_sq", BY_NAME),
    FACTORED("exp_avg_sq_col", BY_NAME, ROLE_BY_COLUMNS),
    FACTORED("exp_avg_sq_row", BY_NAME, ROLE_BY_ROWS),
    STATE("exp_inf", BY_NAME),
    STATE("grad_avg", BY_WEIGHT),
    STATE("max_exp_avg_sq", BY_NAME),
    STATE("momentum_buffer", BY_NAME),
    STATE("mu", BY_WEIGHT),
    STATE("mu_product", BY_WEIGHT),
    STATE("prev", BY_WEIGHT),
    FACTORED("row_var", BY_WEIGHT, ROLE_BY_ROWS),
    STATE("square_avg", BY_NAME),
    STATE("step_size", BY_WEIGHT),
    STATE("sum", BY_WEIGHT),
    STATE("variance", BY_WEIGHT),
    ROW("step", ROLE_STEP_COUNTER, BY_WEIGHT, NULL),
    /* Master weights. */
    STATE("fp32_param", BY_NAME),
    STATE("main_param", BY_WEIGHT),
    STATE("master_param", BY_WEIGHT),
    STATE("master_weight", BY_WEIGHT),
    /* FP8, compressed-tensors and ModelOpt. */
    SCALE("input_scale"),
    SCALE("input_zero_point"),
    SCALE("pre_quant_scale"),
    SCALE("scale_input"),
    SCALE("scale_weight"),
    /* Mistral's own naming. */
    SCALE("qscale_act"),
    SCALE("qscale_weight"),
    /* vLLM's fused experts. */
    SCALE("w13_input_scale"),
    SCALE("w13_scales"),
    SCALE("w2_input_scale"),
    SCALE("w2_scales"),
    /* A quantized attention cache. Some models learn a q_scale and a k_scale, but no v_scale. */
    SCALE_BESIDE("k_scale", "v_scale"),
    SCALE("kv_scale"),
    SCALE("prob_scale"),
    SCALE_BESIDE("q_scale", "v_scale"),
    SCALE("v_scale"),
    /* GPTQ, AWQ, MLX and PyTorch's own. A norm's "scale" has no "weight" beside it. */
    SCALE_BESIDE("biases", "scales"),
    SCALE("qzeros"),
    SCALE_BESIDE("scale", "weight"),
    SCALE_BESIDE("scale", "zero_point"),
    SCALE_BESIDE("scales", "qweight"),
    SCALE_BESIDE("scales", "weight"),
    SCALE("zero_point"),
    SCALE_BESIDE("zeros", "scales"),
    /* AQLM, HQQ, Quanto, and Transformers' Metal and Gemma layers. */
    SCALE_BESIDE("scales", "codes"),
    SCALE_BESIDE("scale", "W_q"),
    SCALE_BESIDE("zero", "W_q"),
    SCALE_BESIDE("_scale", "_data"),
    SCALE_BESIDE("_scale", "_shift"),
    SCALE_BESIDE("_shift", "_scale"),
    SCALE_BESIDE("qbiases", "scales"),
    SCALE_BESIDE("embedding_scale", "embedding_quantized"),
    /* bitsandbytes. */
    SCALE("SCB"),
    SCALE("absmax"),
    SCALE("nested_absmax"),
    SCALE("nested_quant_map"),
    SCALE("quant_map"),
    /* Ascend's ModelSlim. */
    SCALE("deq_scale"),
    SCALE("input_offset"),
    SCALE("quant_bias"),
    SCALE("weight_offset"),
};

/* Scales whose last word is one of these, or ends with an underscore and one of these, as
 * "w13_weight_scale" does. "input_scale" is absent, since Gemma has a "per_layer_input_scale". */
static const struct name_part scale_endings[] = {
    WORD("activation_scale"),  WORD("input_global_scale"),  WORD("proj_scale"),
    WORD("proj_scale_inv"),    WORD("weight_global_scale"), WORD("weight_scale"),
    WORD("weight_scale_2"),    WORD("weight_scale_inv"),    WORD("weight_scales"),
    WORD("weight_zero_point"),
};

/* Names that are whole, or follow one of the groups below. */
static const struct role_word whole_names[] = {
    STEP("afactor_step"),
    STEP("cur_step"),
    STEP("cur_step_num"),
    STEP("current_step"),
    STEP("global_step"),
    STEP("global_steps"),
    STEP("iter"),
    STEP("iter_num"),
    STEP("iteration"),
    STEP("iterations"),
    STEP("num_updates"),
    STEP("state_step"),
    STEP("step"),
    STEP("step_count"),
    STEP("step_num"),
    STEP("step_t"),
    STEP("steps"),
    STEP("train_step"),
    EPOCH("cur_epoch"),
    EPOCH("cur_epoch_num"),
    EPOCH("current_epoch"),
    EPOCH("epoch"),
    EPOCH("epoch_num"),
    EPOCH("last_epoch"),
    TRAINING("accumulation_step"),
    TRAINING("batch_num"),
    TRAINING("beta1_power"),
    TRAINING("beta2_power"),
    TRAINING("cur_rank"),
    TRAINING("current_iterator_step"),
    TRAINING("global_batch_size"),
    TRAINING("last_overflow_iterator_step"),
    TRAINING("learning_rate"),
    TRAINING("loss"),
    TRAINING("loss_scale"),
    TRAINING("lr"),
    TRAINING("momentum"),
    TRAINING("scale_sense"),
    TRAINING("scale_window"),
    TRAINING("scale_window_down_count"),
    TRAINING("scale_window_up_count"),
};

/* The first word of a name, under which a trainer gathers one kind of state. BY_WEIGHT marks the
 * words that a module might be called too. */
static const struct role_word groups[] = {
    STATE("opt", BY_WEIGHT),
    STATE("opt_state", BY_NAME),
    STATE("optim", BY_WEIGHT),
    STATE("optim_state", BY_NAME),
    STATE("optimizer", BY_WEIGHT),
    STATE("optimizer_state", BY_NAME),
    STATE("optimizer_state_dict", BY_NAME),
    STATE("optimizer_states", BY_NAME),
    STATE("optimizers", BY_WEIGHT),
    TRAINING("cuda_rng_state"),
    TRAINING("data_loader"),
    TRAINING("dataloader"),
    TRAINING("grad_scaler"),
    TRAINING("loss_scaler"),
    TRAINING("lr_scheduler"),
    TRAINING("lr_schedulers"),
    TRAINING("np_rng_state"),
    TRAINING("random_op"),
    TRAINING("random_rng_state"),
    TRAINING("random_state"),
    TRAINING("random_states"),
    TRAINING("rng"),
    TRAINING("rng_state"),
    TRAINING("rng_states"),
    TRAINING("rng_tracker_states"),
    TRAINING("torch_rng_state"),
    TRAINING("trainer_state"),
};

/* The scores that Lightning's callbacks remember. A callback may also hold averaged weights. */
static const char *const callback_scores[] = {
    "callbacks.*.best_k_models.*", "callbacks.*.best_model_score", "callbacks.*.best_score",
    "callbacks.*.current_score",   "callbacks.*.kth_value",
};

static const struct name_part callbacks = WORD("callbacks.");
static const struct name_part group_rate = WORD("learning_rate_group_");
static const struct name_part per_weight = WORD("state.");
static const struct name_part settings = WORD("param_groups.");
/* Megatron's master weights, its flat buffers, and the number of one of several optimizers. */
static const struct name_part master = WORD("param.");
static const struct name_part buffers = WORD("distributed.dp_group_idx_");
static const struct name_part chained = WORD("chained_");
static const struct name_part outer_words[] = {WORD("app."), WORD("train_state."),
                                               WORD("trainer.")};

static const struct name_part weight_scopes[] = {WORD("model."), WORD("app.model.")};

static bool in_table(const void *context, const char *name, size_t size)
{
    return table_get(context, name, size, NULL);
}

static bool always(const void *context, const char *name, size_t size)
{
    (void)context, (void)name, (void)size;
    return true;
}

struct role_lookup role_lookup_in(const struct table *names)
{
    return (struct role_lookup){in_table, names};
}

struct role_lookup role_lookup_any(void)
{
    return (struct role_lookup){always, NULL};
}

static bool exists(struct role_lookup lookup, struct name_part name)
{
    return lookup.exists && lookup.exists(lookup.context, name.text, name.size);
}

static bool joined_exists(struct role_lookup lookup, struct name_part head, struct name_part tail)
{
    char name[LIMIT_TENSOR_NAME];

    if (!lookup.exists || head.size + tail.size > sizeof name)
        return false;
    memcpy(name, head.text, head.size);
    memcpy(name + head.size, tail.text, tail.size);
    return exists(lookup, (struct name_part){name, head.size + tail.size});
}

static struct name_part part_of(const char *text)
{
    return (struct name_part){text, strlen(text)};
}

static struct name_part after(struct name_part name, size_t count)
{
    return (struct name_part){name.text + count, name.size - count};
}

static bool same(struct name_part a, struct name_part b)
{
    return a.size == b.size && a.text[0] == b.text[0] && memcmp(a.text, b.text, a.size) == 0;
}

/* Whether the name begins so and goes on. */
static bool begins(struct name_part name, struct name_part prefix)
{
    return name.size > prefix.size && same((struct name_part){name.text, prefix.size}, prefix);
}

static struct name_part last_word(struct name_part name)
{
    size_t start = name.size;

    while (start > 0 && name.text[start - 1] != '.')
        start--;
    return after(name, start);
}

static const struct role_word *find(const struct role_word *words, size_t count,
                                    struct name_part word)
{
    for (size_t i = 0; i < count; i++)
        if (same(words[i].word, word))
            return &words[i];
    return NULL;
}

static struct role by_prefix(struct name_part name, struct role_lookup lookup)
{
    for (const struct role_word *p = prefixes; p < prefixes + COUNT_OF(prefixes); p++) {
        struct name_part weight;

        if (!begins(name, p->word))
            continue;
        weight = after(name, p->word.size);
        if (p->evidence != BY_NAME && !exists(lookup, weight))
            return (struct role){.resembles_state = p->evidence == BY_WEIGHT};
        if (p->evidence != BY_COMPANION || joined_exists(lookup, part_of(p->companion), weight))
            return (struct role){p->kind, p->word.size, weight.size, .factor = p->factor};
    }
    return (struct role){0};
}

static bool ends_as_scale(struct name_part word)
{
    for (size_t i = 0; i < COUNT_OF(scale_endings); i++) {
        if (word.size < scale_endings[i].size)
            continue;

        size_t start = word.size - scale_endings[i].size;

        if ((start == 0 || word.text[start - 1] == '_') &&
            same(after(word, start), scale_endings[i]))
            return true;
    }
    return false;
}

static struct role by_last_word(struct name_part name, struct role_lookup lookup)
{
    struct name_part word = last_word(name);
    struct name_part stem = {name.text, name.size - word.size}; /* With its dot. */
    struct name_part weight = {name.text, stem.size > 0 ? stem.size - 1 : 0};

    for (const struct role_word *w = last_words; w < last_words + COUNT_OF(last_words); w++) {
        if (!same(w->word, word) ||
            (w->evidence == BY_WEIGHT && (weight.size == 0 || !exists(lookup, weight))) ||
            (w->evidence == BY_COMPANION && !joined_exists(lookup, stem, part_of(w->companion))))
            continue;
        return (struct role){w->kind, 0, w->kind == ROLE_QUANTIZATION ? 0 : weight.size,
                             .factor = w->factor};
    }
    return (struct role){.kind = ends_as_scale(word) ? ROLE_QUANTIZATION : ROLE_WEIGHT};
}

/* The role of a longer name, which has `count` more bytes in front. */
static struct role shifted(struct role role, size_t count)
{
    if (role.weight_size > 0)
        role.weight_start += count;
    return role;
}

static struct role by_spelling(struct name_part name, struct role_lookup lookup)
{
    const struct role_word *whole = find(whole_names, COUNT_OF(whole_names), name);
    struct role first;
    struct role last;

    if (whole)
        return (struct role){.kind = whole->kind};
    if (begins(name, group_rate))
        return (struct role){.kind = ROLE_TRAINING_STATE};
    first = by_prefix(name, lookup);
    if (first.kind != ROLE_WEIGHT)
        return first;
    last = by_last_word(name, lookup);
    /* An optimizer's own state_dict() has "state.NAME.exp_avg". */
    if (last.weight_size > per_weight.size && begins(name, per_weight) &&
        !exists(lookup, (struct name_part){name.text, last.weight_size}))
        return (struct role){last.kind, per_weight.size, last.weight_size - per_weight.size,
                             .factor = last.factor};
    return last.kind != ROLE_WEIGHT ? last : first;
}

/* What follows "optimizer.state.": PyTorch has "NAME.KEY", and Megatron has "KEY.NAME". */
static struct role in_optimizer_state(struct name_part name)
{
    struct role role = by_prefix(name, (struct role_lookup){0});

    if (role.kind == ROLE_WEIGHT)
        role = by_last_word(name, role_lookup_any());
    if (!role_is_state(role) && begins(name, master))
        return (struct role){ROLE_OPTIMIZER_STATE, master.size,
                             .weight_size = name.size - master.size};
    return role_is_state(role) ? role : (struct role){.kind = ROLE_OPTIMIZER_STATE};
}

static struct role in_optimizer(struct name_part name, enum role_evidence evidence,
                                struct role_lookup lookup)
{
    struct role role;

    if (begins(name, per_weight))
        return shifted(in_optimizer_state(after(name, per_weight.size)), per_weight.size);
    if (begins(name, settings))
        return (struct role){.kind = ROLE_TRAINING_STATE};
    role = by_spelling(name, lookup);
    if (role_is_state(role))
        return role;
    if (evidence == BY_NAME || begins(name, buffers))
        return (struct role){.kind = ROLE_OPTIMIZER_STATE};
    return (struct role){.resembles_state = true};
}

static bool ends_as_weight(struct name_part name)
{
    return same(last_word(name), part_of("weight")) || same(last_word(name), part_of("bias"));
}

static struct role by_group(struct name_part name, struct role_lookup lookup)
{
    size_t length = strcspn(name.text, "./");
    size_t skipped = length < name.size ? length + 1 : length;
    const struct role_word *group =
        find(groups, COUNT_OF(groups), (struct name_part){name.text, length});

    if (!group || (group->kind == ROLE_TRAINING_STATE && ends_as_weight(name)))
        return by_spelling(name, lookup);
    if (group->kind != ROLE_OPTIMIZER_STATE)
        return (struct role){.kind = group->kind};
    return shifted(in_optimizer(after(name, skipped), group->evidence, lookup), skipped);
}

static struct role by_whole_name(struct name_part whole, struct role_lookup lookup)
{
    /* A trainer may gather the model and its state under one more word. */
    for (size_t i = 0; i < COUNT_OF(outer_words); i++) {
        if (begins(whole, outer_words[i])) {
            struct role role = by_group(after(whole, outer_words[i].size), (struct role_lookup){0});

            if (role_is_state(role))
                return shifted(role, outer_words[i].size);
        }
    }
    if (begins(whole, callbacks) &&
        glob_match_any(callback_scores, COUNT_OF(callback_scores), whole.text))
        return (struct role){.kind = ROLE_TRAINING_STATE};
    if (begins(whole, chained)) {
        size_t size = chained.size + strspn(whole.text + chained.size, "0123456789") + 1;

        if (whole.text[size - 1] == '.' && begins(after(whole, size), part_of("optimizer.")))
            return shifted(by_group(after(whole, size), lookup), size);
    }
    return by_group(whole, lookup);
}

struct role role_of(const char *name, struct role_lookup lookup)
{
    struct role role = by_whole_name(part_of(name), lookup);
    struct name_part weight = {name + role.weight_start, role.weight_size};

    if (!memmem(name, role.weight_start, per_weight.text, per_weight.size) ||
        exists(lookup, weight))
        return role;
    for (size_t i = 0; !role.weight_scope && i < COUNT_OF(weight_scopes); i++)
        if (joined_exists(lookup, weight_scopes[i], weight))
            role.weight_scope = weight_scopes[i].text;
    return role;
}

const char *role_weight_name(struct role role, const char *name, char text[ROLE_NAME_SIZE])
{
    struct name_part scope = part_of(role.weight_scope ? role.weight_scope : "");

    if (role.weight_size == 0 || scope.size + role.weight_size >= ROLE_NAME_SIZE)
        return NULL;
    memcpy(text, scope.text, scope.size);
    memcpy(text + scope.size, name + role.weight_start, role.weight_size);
    text[scope.size + role.weight_size] = '\0';
    return text;
}

struct role role_of_tensor(const struct tensor *tensor, struct role_lookup lookup)
{
    struct role role = role_of(tensor->name, lookup);
    bool is_counter = role.kind == ROLE_STEP_COUNTER || role.kind == ROLE_EPOCH_COUNTER;

    if (tensor->flags & TENSOR_RANDOM_OP)
        return (struct role){.kind = ROLE_TRAINING_STATE};
    if (tensor_is_value(tensor))
        return role;
    /* A counter or a setting is one number. A model may learn a tensor of the same name. */
    if (is_counter && role.weight_size > 0)
        role.kind = ROLE_OPTIMIZER_STATE;
    else if (is_counter || strcmp(tensor->name, "lr") == 0 || strcmp(tensor->name, "loss") == 0 ||
             strcmp(tensor->name, "momentum") == 0)
        role.kind = ROLE_WEIGHT;
    return role;
}

bool role_is_state(struct role role)
{
    return role.kind != ROLE_WEIGHT && role.kind != ROLE_QUANTIZATION;
}
