#include "base/checked.h"
#include "base/role.h"
#include "tests/unit/check.h"

struct role_case {
    const char *name;
    const char *others; /* The model's other names, each between spaces. */
    enum role_kind kind;
    const char *weight;
};

static bool among(const void *context, const char *name, size_t size)
{
    for (const char *at = context; (at = strchr(at, ' ')); at++)
        if (strncmp(at + 1, name, size) == 0 && at[size + 1] == ' ')
            return true;
    return false;
}

static void check_cases(const struct role_case *cases, size_t count)
{
    for (const struct role_case *c = cases; c < cases + count; c++) {
        struct role role = role_of(c->name, (struct role_lookup){among, c->others});
        const char *weight = c->name + role.weight_start;

        if (role.kind != c->kind || role.weight_size != strlen(c->weight) ||
            strncmp(weight, c->weight, role.weight_size) != 0)
            check_fail("%s has role %d, of \"%.*s\"", c->name, role.kind, (int)role.weight_size,
                       weight);
    }
}

static void test_optimizer_state_names_its_weight(void **state)
{
    static const struct role_case cases[] = {
        {"adam_m.fc.weight", "", ROLE_OPTIMIZER_STATE, "fc.weight"},
        {"adam_v.norm.scale", " adam_v.norm.weight ", ROLE_OPTIMIZER_STATE, "norm.scale"},
        {"muon_m.fc.weight", "", ROLE_OPTIMIZER_STATE, "fc.weight"},
        {"pma_weight_ema.fc.weight", "", ROLE_OPTIMIZER_STATE, "fc.weight"},
        {"exp_avg_sq_row_fc.weight", "", ROLE_OPTIMIZER_STATE, "fc.weight"},
        {"exp_avg_sq_fc.weight", "", ROLE_OPTIMIZER_STATE, "fc.weight"},
        {"moments.0.weight", " 0.weight ", ROLE_OPTIMIZER_STATE, "0.weight"},
        {"linear.bias", " bias moments.bias ", ROLE_OPTIMIZER_STATE, "bias"},
        {"mu_w", " w eta_w ", ROLE_OPTIMIZER_STATE, "w"},
        {"main_param.w", " w ", ROLE_OPTIMIZER_STATE, "w"},
        {"fc.weight.exp_avg", "", ROLE_OPTIMIZER_STATE, "fc.weight"},
        {"fc.weight.sum", " fc.weight ", ROLE_OPTIMIZER_STATE, "fc.weight"},
        {"state.fc.weight.exp_avg", "", ROLE_OPTIMIZER_STATE, "fc.weight"},
        {"state.w.exp_avg", " state.w ", ROLE_OPTIMIZER_STATE, "state.w"},
        {"optimizer.state.fc.weight.exp_avg_sq", "", ROLE_OPTIMIZER_STATE, "fc.weight"},
        {"optimizer.state.linear.weight.sum", "", ROLE_OPTIMIZER_STATE, "linear.weight"},
        {"optimizer.state.fp32_param.fc.weight", "", ROLE_OPTIMIZER_STATE, "fc.weight"},
        {"app.optim.state.fc.weight.exp_avg", "", ROLE_OPTIMIZER_STATE, "fc.weight"},
        {"optimizer.state.param.fc.weight", "", ROLE_OPTIMIZER_STATE, "fc.weight"},
        {"chained_10.optimizer.state.exp_avg.fc.weight", "", ROLE_OPTIMIZER_STATE, "fc.weight"},
        {"chained_0.optimizer.distributed.dp_group_idx_0.param", "", ROLE_OPTIMIZER_STATE, ""},
        {"optimizer.adam_m.w", "", ROLE_OPTIMIZER_STATE, "w"},
        {"optimizer.state.w.unheard_of", "", ROLE_OPTIMIZER_STATE, ""},
        {"opt_state/0/mu", "", ROLE_OPTIMIZER_STATE, ""},
    };

    (void)state;
    check_cases(cases, COUNT_OF(cases));
}

static void test_counters_scales_and_other_state_are_known(void **state)
{
    static const struct role_case cases[] = {
        {"step", "", ROLE_STEP_COUNTER, ""},
        {"iteration", "", ROLE_STEP_COUNTER, ""},
        {"optimizer.global_step", "", ROLE_STEP_COUNTER, ""},
        {"train_state.step", "", ROLE_STEP_COUNTER, ""},
        {"optimizer.state.w.step", "", ROLE_STEP_COUNTER, "w"},
        {"fc.weight.step", " fc.weight ", ROLE_STEP_COUNTER, "fc.weight"},
        {"cur_epoch_num", "", ROLE_EPOCH_COUNTER, ""},
        {"learning_rate_group_1", "", ROLE_TRAINING_STATE, ""},
        {"scale_sense", "", ROLE_TRAINING_STATE, ""},
        {"loss", "", ROLE_TRAINING_STATE, ""},
        {"loss.temperature", "", ROLE_WEIGHT, ""},
        {"dataloader.step", "", ROLE_TRAINING_STATE, ""},
        {"optimizer.param_groups.0.lr", "", ROLE_TRAINING_STATE, ""},
        {"rng_state", "", ROLE_TRAINING_STATE, ""},
        {"callbacks.Saver{'k': 1}.best_k_models./a/step=4.ckpt", "", ROLE_TRAINING_STATE, ""},
        {"callbacks.EarlyStopping.best_score", "", ROLE_TRAINING_STATE, ""},
        {"callbacks.EMA.averaged.fc.weight", "", ROLE_WEIGHT, ""},
        {"up.weight_scale_inv", "", ROLE_QUANTIZATION, ""},
        {"up.scales", " up.qweight ", ROLE_QUANTIZATION, ""},
        {"experts.w13_weight_scale_inv", "", ROLE_QUANTIZATION, ""},
        {"experts.w2_scales", "", ROLE_QUANTIZATION, ""},
        {"experts.up_proj_scale_inv", "", ROLE_QUANTIZATION, ""},
        {"experts.down_proj_activation_scale", "", ROLE_QUANTIZATION, ""},
        {"up._weight_scale", "", ROLE_QUANTIZATION, ""},
        {"up.weight_scales", "", ROLE_QUANTIZATION, ""},
        {"wq.qscale_weight", "", ROLE_QUANTIZATION, ""},
        {"up.scales", " up.codes ", ROLE_QUANTIZATION, ""},
        {"up.zero", " up.W_q ", ROLE_QUANTIZATION, ""},
        {"up.weight._scale", " up.weight._data ", ROLE_QUANTIZATION, ""},
        {"up.weight._shift", " up.weight._scale ", ROLE_QUANTIZATION, ""},
        {"up.qbiases", " up.scales ", ROLE_QUANTIZATION, ""},
        {"up.weight.absmax", "", ROLE_QUANTIZATION, ""},
        {"attn.k_scale", " attn.v_scale ", ROLE_QUANTIZATION, ""},
    };

    (void)state;
    check_cases(cases, COUNT_OF(cases));
}

static void test_a_weight_is_never_taken_for_state(void **state)
{
    static const char *const names[] = {
        "blocks.0.layer_scale",
        "logit_scale",
        "model.per_layer_input_scale",
        "model.per_layer_projection_scale",
        "router.per_expert_scale",
        "mlp.lightweight_scale",
        "mlp._scale",
        "norm.scale",
        "moments.0.weight",
        "mlp.step",
        "rng.proj.weight",
        "linear.weight",
        "stat.weight",
        "mu_proj.weight",
        "opt_proj.weight",
        "opt.decoder.weight",
        "optimizer.lstm.weight",
        "momentum_encoder.weight",
        "adam.weight",
        "random_proj.weight",
        "attn.q_scale",
        "bn.variance",
        "state.proj.weight",
        "app.fc.weight",
        "adam_m.",
        "",
        ".",
        "time_embed.step.weight",
        "optimizer",
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        check_cases(&(struct role_case){names[i], " weight mlp.weight ", ROLE_WEIGHT, ""}, 1);
}

static void test_a_counter_has_one_element(void **state)
{
    static const uint64_t dims[] = {4};
    struct tensor tensor = {.name = "step", .dtype = DTYPE_F32};

    (void)state;
    assert_int_equal(role_of_tensor(&tensor, role_lookup_any()).kind, ROLE_STEP_COUNTER);
    tensor.shape = (struct shape){1, dims};
    assert_int_equal(role_of_tensor(&tensor, role_lookup_any()).kind, ROLE_WEIGHT);
    tensor.name = "momentum";
    assert_int_equal(role_of_tensor(&tensor, role_lookup_any()).kind, ROLE_WEIGHT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_optimizer_state_names_its_weight),
        cmocka_unit_test(test_counters_scales_and_other_state_are_known),
        cmocka_unit_test(test_a_weight_is_never_taken_for_state),
        cmocka_unit_test(test_a_counter_has_one_element),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
