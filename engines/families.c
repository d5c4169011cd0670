#include "engines/families.h"

#include <string.h>

const struct module module_qkv = {
    .joined = "self_attn.qkv_proj",
    .members = {{"self_attn.q_proj", LENGTH_QUERIES},
                {"self_attn.k_proj", LENGTH_KEYS},
                {"self_attn.v_proj", LENGTH_KEYS}},
    .columns = LENGTH_HIDDEN,
    .cut = SPLIT_ROWS,
    .bias = BIAS_QKV,
};

const struct module module_output = {
    .members = {{"self_attn.o_proj", LENGTH_HIDDEN}},
    .columns = LENGTH_QUERIES,
    .cut = SPLIT_COLUMNS,
    .bias = BIAS_OUTPUT,
};

const struct module module_gate_up = {
    .joined = "mlp.gate_up_proj",
    .members = {{"mlp.gate_proj", LENGTH_INNER}, {"mlp.up_proj", LENGTH_INNER}},
    .columns = LENGTH_HIDDEN,
    .cut = SPLIT_ROWS,
    .bias = BIAS_MLP,
};

const struct module module_down = {
    .members = {{"mlp.down_proj", LENGTH_HIDDEN}},
    .columns = LENGTH_INNER,
    .cut = SPLIT_COLUMNS,
    .bias = BIAS_MLP,
};

static const struct experts mixtral_experts = {
    .count_key = "num_local_experts",
    .inner_key = "intermediate_size",
    .prefix = "block_sparse_moe.experts",
    .router = "block_sparse_moe.gate",
    .gate = "w1",
    .up = "w3",
    .down = "w2",
    .vllm = {"block_sparse_moe.gate", "block_sparse_moe.experts.routed_experts.w13_weight",
             "block_sparse_moe.experts.routed_experts.w2_weight"},
};

static const struct experts qwen3_experts = {
    .count_key = "num_experts",
    .inner_key = "moe_intermediate_size",
    .prefix = "mlp.experts",
    .router = "mlp.gate",
    .gate = "gate_proj",
    .up = "up_proj",
    .down = "down_proj",
    .vllm = {"mlp.experts.gate", "mlp.experts.routed_experts.w13_weight",
             "mlp.experts.routed_experts.w2_weight"},
    .may_skip_layers = true,
};

const struct expert_names transformers_expert_names = {"mlp.gate", "mlp.experts.gate_up_proj",
                                                       "mlp.experts.down_proj"};

const struct family families[] = {
    {
        .model_type = "llama",
        .architecture = "LlamaForCausalLM",
        .bias_keys = {[BIAS_QKV] = "attention_bias",
                      [BIAS_OUTPUT] = "attention_bias",
                      [BIAS_MLP] = "mlp_bias"},
        .may_be_quantized = true,
    },
    {
        .model_type = "mistral",
        .architecture = "MistralForCausalLM",
        .default_kv_heads = 8,
    },
    {
        .model_type = "qwen2",
        .architecture = "Qwen2ForCausalLM",
        .bias_keys = {[BIAS_QKV] = FAMILY_ALWAYS},
        .default_kv_heads = 32,
    },
    {
        .model_type = "qwen3",
        .architecture = "Qwen3ForCausalLM",
        .bias_keys = {[BIAS_QKV] = "attention_bias", [BIAS_OUTPUT] = "attention_bias"},
        .norms = {{"self_attn.q_norm", LENGTH_HEAD}, {"self_attn.k_norm", LENGTH_HEAD}},
        .default_head = 128,
        .default_kv_heads = 32,
        .vllm_quirks = VLLM_NO_OUTPUT_BIAS,
    },
    {
        .model_type = "gemma2",
        .architecture = "Gemma2ForCausalLM",
        .bias_keys = {[BIAS_QKV] = "attention_bias", [BIAS_OUTPUT] = "attention_bias"},
        .norms = {{"pre_feedforward_layernorm", LENGTH_HIDDEN},
                  {"post_feedforward_layernorm", LENGTH_HIDDEN}},
        .default_head = 256,
        .default_kv_heads = 4,
        .default_tied = true,
        .vllm_quirks = VLLM_EMBEDDING_EVERYWHERE | VLLM_NO_HEAD,
    },
    {
        .model_type = "phi3",
        .architecture = "Phi3ForCausalLM",
        .stores_joined = true,
        .vllm_quirks = VLLM_PLAIN_GATE_UP,
    },
    {
        .model_type = "mixtral",
        .architecture = "MixtralForCausalLM",
        .experts = &mixtral_experts,
        .default_kv_heads = 8,
        .vllm_quirks = VLLM_EMBEDDING_EVERYWHERE | VLLM_HEAD_EVERYWHERE,
    },
    {
        .model_type = "qwen3_moe",
        .architecture = "Qwen3MoeForCausalLM",
        .bias_keys = {[BIAS_QKV] = "attention_bias", [BIAS_OUTPUT] = "attention_bias"},
        .norms = {{"self_attn.q_norm", LENGTH_HEAD}, {"self_attn.k_norm", LENGTH_HEAD}},
        .experts = &qwen3_experts,
        .default_kv_heads = 4,
        .vllm_quirks = VLLM_NO_OUTPUT_BIAS | VLLM_EXPERT_PER_RANK,
    },
    {0},
};

const struct scalar family_attention_scales[] = {
    {"self_attn.attn._q_scale", 1, DTYPE_F32},
    {"self_attn.attn._k_scale", 1, DTYPE_F32},
    {"self_attn.attn._v_scale", 1, DTYPE_F32},
    {"self_attn.attn._prob_scale", 1, DTYPE_F32},
    {0},
};

const struct quantization quantization_none = {
    .forms = (const struct form[]){{.suffix = "weight"}, {0}},
    .scalars = (const struct scalar[]){{0}},
};

const struct quantization quantization_awq = {
    .forms =
        (const struct form[]){
            {"qweight", DTYPE_I32, PACK_WORD, PACK_NONE, .transposed = true},
            {"qzeros", DTYPE_I32, PACK_WORD, PACK_COLUMN_BLOCK, .transposed = true},
            {"scales", DTYPE_NONE, PACK_NONE, PACK_COLUMN_BLOCK, .transposed = true},
            {0},
        },
    .scalars = (const struct scalar[]){{0}},
};

const struct quantization quantization_block_fp8 = {
    .forms =
        (const struct form[]){
            {.suffix = "weight", .dtype = DTYPE_F8_E4M3},
            {"weight_scale_inv", DTYPE_NONE, PACK_ROW_BLOCK, PACK_COLUMN_BLOCK, .never_cast = true},
            {0},
        },
    /* -1 tells vLLM that the checkpoint brings no scale for the KV cache. */
    .scalars =
        (const struct scalar[]){
            {"self_attn.attn.q_scale", -1, DTYPE_NONE},
            {"self_attn.attn.k_scale", -1, DTYPE_NONE},
            {"self_attn.attn.v_scale", -1, DTYPE_NONE},
            {"self_attn.attn.prob_scale", -1, DTYPE_NONE},
            {0},
        },
};

const struct family *family_find(const char *model_type)
{
    const struct family *family = families;

    while (family->model_type && strcmp(family->model_type, model_type) != 0)
        family++;
    return family->model_type ? family : NULL;
}

size_t module_member_count(const struct module *module)
{
    size_t count = 0;

    while (count < MODULE_MEMBERS && module->members[count].name)
        count++;
    return count;
}
