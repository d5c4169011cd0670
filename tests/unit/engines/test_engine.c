/* The values are judged by the real engines in tests/service. Here: geometry and refusals. */
#include <stdio.h>

#include "base/checked.h"
#include "base/fault.h"
#include "engines/engine.h"
#include "engines/shares.h"
#include "tests/unit/check.h"

#define SIZES                                                                                      \
    "\"hidden_size\": 16, \"head_dim\": 4, \"num_attention_heads\": 8, "                           \
    "\"num_key_value_heads\": 2, \"intermediate_size\": 24, \"vocab_size\": 70"
#define LLAMA(more) "{\"model_type\": \"llama\", \"num_hidden_layers\": 1, " SIZES more "}"
#define LAYER "model.layers.0."

enum { MAX_SOURCES = 24, TEXT_SIZE = 400 };

struct fixture {
    struct engine_source sources[MAX_SOURCES];
    uint64_t dims[MAX_SOURCES][2];
    struct engine_request request;
    struct arena arena;
    struct engine_plan plan;
};

/* Columns of 0 make a vector. */
static struct engine_source *add(struct fixture *fx, const char *name, uint64_t rows,
                                 uint64_t columns)
{
    size_t at = fx->request.source_count++;

    fx->dims[at][0] = rows;
    fx->dims[at][1] = columns;
    fx->sources[at] = (struct engine_source){
        .tensor = {.name = name, .shape = {columns ? 2 : 1, fx->dims[at]}, .dtype = DTYPE_BF16}};
    return &fx->sources[at];
}

/* Everything but the MLP's first projections. */
static int setup(void **state)
{
    struct fixture *fx = calloc(1, sizeof *fx);

    if (!fx)
        return -1;
    fx->request = (struct engine_request){.tp = 4, .pp = 1, .rank = 3, .sources = fx->sources};
    add(fx, "model.embed_tokens.weight", 70, 16);
    add(fx, "lm_head.weight", 70, 16);
    add(fx, "model.norm.weight", 16, 0);
    add(fx, LAYER "input_layernorm.weight", 16, 0);
    add(fx, LAYER "post_attention_layernorm.weight", 16, 0);
    add(fx, LAYER "self_attn.q_proj.weight", 32, 16);
    add(fx, LAYER "self_attn.k_proj.weight", 8, 16);
    add(fx, LAYER "self_attn.v_proj.weight", 8, 16);
    add(fx, LAYER "self_attn.o_proj.weight", 16, 32);
    add(fx, LAYER "mlp.down_proj.weight", 16, 24);
    *state = fx;
    return 0;
}

static struct fixture *whole_model(void **state)
{
    add(*state, LAYER "mlp.gate_proj.weight", 24, 16);
    add(*state, LAYER "mlp.up_proj.weight", 24, 16);
    return *state;
}

static int teardown(void **state)
{
    struct fixture *fx = *state;

    arena_release(&fx->arena);
    free(fx);
    return 0;
}

static int plan(struct fixture *fx, const char *config, struct error *err)
{
    fx->request.config = (struct bytes){(const uint8_t *)config, strlen(config)};
    arena_release(&fx->arena);
    for (size_t i = 0; i < fx->request.source_count; i++) {
        fx->sources[i].expr = expr_stored(&fx->sources[i].tensor, NULL, &fx->arena, err);
        if (!fx->sources[i].expr)
            return -1;
    }
    return engine_plan(&fx->request, &fx->arena, &fx->plan, err);
}

/* Expects the parts' selections, one after the other. */
static void assert_parts(const struct fixture *fx, const char *name, const char *expected)
{
    char all[TEXT_SIZE] = "";
    char one[SELECTION_TEXT_SIZE];
    size_t size = 0;

    for (size_t i = 0; i < fx->plan.tensor_count; i++) {
        const struct named_expr *made = &fx->plan.tensors[i];

        for (size_t p = 0; p < expr_part_count(made->expr) && strcmp(made->name, name) == 0; p++)
            size += (size_t)snprintf(all + size, sizeof all - size, "%s",
                                     selection_text(*expr_part_at(made->expr, p).selection, one));
    }
    assert_string_equal(all, expected);
}

static void test_vllm_shares_kv_heads_and_pads_the_vocabulary(void **state)
{
    struct fixture *fx = whole_model(state);
    struct error err = {0};

    assert_ok(plan(fx, "\xef\xbb\xbf" LLAMA("\r\n"), &err));
    assert_string_equal(fx->plan.file_name, "model-rank-3-part-0.safetensors");
    assert_parts(fx, LAYER "self_attn.qkv_proj.weight", "[24:32, 0:16][4:8, 0:16][4:8, 0:16]");
    assert_parts(fx, LAYER "self_attn.o_proj.weight", "[0:16, 24:32]");
    assert_parts(fx, "lm_head.weight", "[96:128, 0:16]");
    for (size_t i = 1; i < fx->plan.tensor_count; i++)
        assert_true(strcmp(fx->plan.tensors[i - 1].name, fx->plan.tensors[i].name) < 0);
}

static void test_only_matching_parts_unfuse_a_source(void **state)
{
    static const uint64_t right[] = {24, 24};
    static const uint64_t interleaved[] = {12, 12, 12, 12};
    static const uint64_t lopsided[] = {16, 32};
    struct fixture *fx = *state;
    struct engine_source *fused = add(fx, LAYER "mlp.gate_up_proj.weight", 48, 16);
    struct error err = {0};

    assert_refused(plan(fx, LLAMA(""), &err), ERROR_IMPOSSIBLE, "[24, 24]");
    fused->parts = interleaved;
    fused->part_count = COUNT_OF(interleaved);
    assert_refused(plan(fx, LLAMA(""), &err), ERROR_IMPOSSIBLE, "[24, 24]");
    fused->parts = lopsided;
    fused->part_count = COUNT_OF(lopsided);
    assert_refused(plan(fx, LLAMA(""), &err), ERROR_IMPOSSIBLE, "[24, 24]");
    fused->parts = right;
    fused->parts_axis = 1;
    assert_refused(plan(fx, LLAMA(""), &err), ERROR_IMPOSSIBLE, "[24, 24]");
    fused->parts_axis = 0;
    assert_ok(plan(fx, LLAMA(""), &err));
    assert_parts(fx, LAYER "mlp.gate_up_proj.weight", "[18:24, 0:16][42:48, 0:16]");
}

static void test_a_fused_copy_beside_its_members_is_not_passed_over(void **state)
{
    struct fixture *fx = whole_model(state);
    struct error err = {0};

    add(fx, LAYER "mlp.gate_up_proj.weight", 48, 16);
    assert_refused(plan(fx, LLAMA(""), &err), ERROR_IMPOSSIBLE, "no place for tensor " LAYER "mlp");
}

static void test_training_state_is_dropped_and_other_strangers_are_refused(void **state)
{
    static const char *const state_names[] = {
        "moment1.lm_head.weight",
        "adam_v.lm_head.weight",
        "optimizer/state/3",
        "state.0.exp_avg_sq",
        "fp32_params.norm.weight",
        "model.rotary_emb.inv_freq",
        "rng_state",
    };
    static const char *const strangers[] = {"score.weight", "adapter.weight",
                                            "lm_head.bias", "model.layers.1.input_layernorm.weight",
                                            "..",           ""};
    struct fixture *fx = whole_model(state);
    struct engine_source *extra = add(fx, "", 16, 0);
    struct error err = {0};

    for (size_t i = 0; i < COUNT_OF(state_names); i++) {
        extra->tensor.name = state_names[i];
        assert_ok(plan(fx, LLAMA(""), &err));
        assert_int_equal(fx->plan.dropped_count, 1);
        assert_ptr_equal(&fx->sources[fx->plan.dropped[0].source], extra);
    }
    for (size_t i = 0; i < COUNT_OF(strangers); i++) {
        extra->tensor.name = strangers[i];
        assert_refused(plan(fx, LLAMA(""), &err), ERROR_IMPOSSIBLE, "exclude=");
    }
}

static void test_a_dry_run_lists_each_missing_tensor_once(void **state)
{
    struct fixture *fx = *state;
    struct error err = {0};

    fx->sources[0].tensor.name = "wte";
    fx->sources[1].tensor.name = "global_step.momentum";
    assert_refused(plan(fx, LLAMA(""), &err), ERROR_IMPOSSIBLE, "model.embed_tokens.weight");
    fx->request.list_missing = true;
    assert_ok(plan(fx, LLAMA(", \"tie_word_embeddings\": true"), &err));
    assert_int_equal(fx->plan.missing_count, 3);
    assert_string_equal(fx->plan.missing[0], "model.embed_tokens.weight");
    assert_string_equal(fx->plan.missing[2], LAYER "mlp.up_proj.weight");
    assert_non_null(strstr(fx->plan.dropped[0].reason, "name_map="));
}

static void test_bad_configs_are_refused_by_field(void **state)
{
    static const struct {
        const char *config;
        enum error_kind kind;
        const char *words;
    } cases[] = {
        {"", ERROR_BAD_FORMAT, "config.json"},
        {"[]", ERROR_BAD_FORMAT, "model_type"},
        {"{\"model_type\": \"llama\"}", ERROR_BAD_FORMAT, "hidden_size"},
        {"{\"model_type\": \"llama\", \"hidden_size\": 2, \"num_attention_heads\": 0}",
         ERROR_BAD_FORMAT, "num_attention_heads"},
        {"{\"model_type\": \"llama\", \"hidden_size\": 2, \"num_attention_heads\": 4}",
         ERROR_BAD_FORMAT, "head_dim"},
        {"{\"model_type\": \"llama\", \"num_hidden_layers\": 5000, " SIZES "}", ERROR_TOO_LARGE,
         "5000 layers"},
        {LLAMA(", \"mlp_bias\": \"yes\""), ERROR_BAD_FORMAT, "mlp_bias"},
        {LLAMA(", \"architectures\": [\"LlamaModel\"]"), ERROR_IMPOSSIBLE, "not LlamaModel"},
        {LLAMA(", \"quantization_config\": 4"), ERROR_IMPOSSIBLE, "quantization"},
        {"{\"model_type\": \"gemma2\", \"num_hidden_layers\": 1, \"tie_word_embeddings\": "
         "false, " SIZES "}",
         ERROR_IMPOSSIBLE, "always ties"},
        {"{\"model_type\": \"qwen3_moe\", \"num_hidden_layers\": 1, \"num_experts\": 2, "
         "\"moe_intermediate_size\": 8, " SIZES "}",
         ERROR_IMPOSSIBLE, "2 experts; sizes that fit: 1, 2"},
        {"{\"model_type\": \"mixtral\", \"num_hidden_layers\": 4096, "
         "\"num_local_experts\": 16777216, " SIZES "}",
         ERROR_IMPOSSIBLE, "the engine needs tensor"},
    };
    struct fixture *fx = whole_model(state);
    struct error err = {0};

    fx->request.list_missing = true;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(plan(fx, cases[i].config, &err), cases[i].kind, cases[i].words);
}

static void test_sizes_and_ranks_out_of_range_are_bad_requests(void **state)
{
    static const uint64_t cases[][3] = {
        {0, 1, 0}, {1, 0, 0}, {2, 1, 2}, {1ULL << 63, 2, 0}, {1ULL << 40, 1, 0}};
    struct fixture *fx = whole_model(state);
    struct error err = {0};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        fx->request.tp = cases[i][0];
        fx->request.pp = cases[i][1];
        fx->request.rank = cases[i][2];
        assert_refused(plan(fx, LLAMA(""), &err), ERROR_BAD_REQUEST, "tp");
    }
    assert_refused(engine_from_name("sglang", &fx->request.engine, &err), ERROR_BAD_REQUEST,
                   "vllm or transformers");
}

static void test_stages_hold_each_layer_once_and_differ_by_at_most_one(void **state)
{
    static struct engine_config config;

    (void)state;
    for (int engine = ENGINE_VLLM; engine <= ENGINE_TRANSFORMERS; engine++)
        for (config.layers = 1; config.layers <= 40; config.layers++)
            for (uint64_t pp = 1; pp <= config.layers; pp++) {
                uint64_t next = 0;

                config.engine = (enum engine)engine;
                for (uint64_t stage = 0; stage < pp; stage++) {
                    struct interval held = shares_of_layers(&config, pp, stage);

                    assert_int_equal(held.start, next);
                    assert_true(held.end - held.start - config.layers / pp <= 1);
                    next = held.end;
                }
                assert_int_equal(next, config.layers);
            }
}

/* Fails each allocation in turn, and returns the outcome of the run that met no fault. */
static enum error_kind plan_under_faults(struct fixture *fx, const char *config)
{
    for (unsigned long nth = 1;; nth++) {
        struct error err = {0};

        fault_arm(FAULT_ALLOC, nth, true);

        int rc = plan(fx, config, &err);

        if (!fault_disarm()) {
            assert_true(nth > 1);
            return err.kind;
        }
        assert_int_equal(rc, -1);
        assert_int_equal(err.kind, ERROR_NO_MEMORY);
    }
}

static void test_each_failed_allocation_is_reported(void **state)
{
    struct fixture *fx = whole_model(state);

    add(fx, "moment1.w", 3, 0);
    assert_int_equal(plan_under_faults(fx, LLAMA("")), ERROR_NONE);
    assert_int_equal(plan_under_faults(fx, "{\"model_type\": \"gpt2\"}"), ERROR_IMPOSSIBLE);
    fx->request.list_missing = true;
    assert_int_equal(plan_under_faults(fx, LLAMA(", \"mlp_bias\": true")), ERROR_NONE);
    fx->request.tp = 5;
    assert_int_equal(plan_under_faults(fx, LLAMA("")), ERROR_IMPOSSIBLE);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_vllm_shares_kv_heads_and_pads_the_vocabulary),
        TEST(test_only_matching_parts_unfuse_a_source),
        TEST(test_a_fused_copy_beside_its_members_is_not_passed_over),
        TEST(test_training_state_is_dropped_and_other_strangers_are_refused),
        TEST(test_a_dry_run_lists_each_missing_tensor_once),
        TEST(test_bad_configs_are_refused_by_field),
        TEST(test_sizes_and_ranks_out_of_range_are_bad_requests),
        TEST(test_stages_hold_each_layer_once_and_differ_by_at_most_one),
        TEST(test_each_failed_allocation_is_reported),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
