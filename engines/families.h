/* The model families and quantizations that engine plans know, as tables.
 * An entry belongs here only once the real engines have judged it: see tests/fixtures/engines. */
#ifndef ENGINES_FAMILIES_H
#define ENGINES_FAMILIES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/dtype.h"

enum { MODULE_MEMBERS = 3, FAMILY_NORMS = 4 };

/* The lengths that a config gives to the dimensions of weights. */
enum length {
    LENGTH_NONE,
    LENGTH_HIDDEN,
    LENGTH_HEAD,
    LENGTH_QUERIES, /* Attention heads x head. */
    LENGTH_KEYS,    /* KV heads x head. */
    LENGTH_INNER,
    LENGTH_EXPERT_INNER,
    LENGTH_EXPERTS,
    LENGTH_VOCABULARY,
    LENGTH_COUNT,
};

enum split_axis { SPLIT_NONE, SPLIT_ROWS, SPLIT_COLUMNS };

/* Which projections a bias belongs to. */
enum bias { BIAS_NONE, BIAS_QKV, BIAS_OUTPUT, BIAS_MLP, BIAS_COUNT };

/* Weights of [rows, columns] that an engine may join into one, in this order. */
struct module {
    const char *joined; /* The name of the joined module, if there are several members. */
    struct member {
        const char *name;
        enum length rows;
    } members[MODULE_MEMBERS];
    enum length columns; /* LENGTH_NONE for a vector. */
    enum split_axis cut;
    enum bias bias;
};

/* An engine's names for the router module and for its two stacks of experts. */
struct expert_names {
    const char *router, *gate_up, *down;
};

struct experts {
    const char *count_key, *inner_key; /* In the config. */
    /* Checkpoints have PREFIX.N.GATE.weight and so on for each expert N. */
    const char *prefix, *gate, *up, *down;
    const char *router;
    struct expert_names vllm;
    bool may_skip_layers; /* By decoder_sparse_step and mlp_only_layers. */
};

/* Where vLLM's class for a family departs from the usual. */
enum vllm_quirk {
    VLLM_EMBEDDING_EVERYWHERE = 1 << 0, /* Every stage holds the embedding and the last norm. */
    VLLM_HEAD_EVERYWHERE = 1 << 1,
    VLLM_NO_HEAD = 1 << 2, /* Logits come from the embedding itself. */
    VLLM_NO_OUTPUT_BIAS = 1 << 3,
    VLLM_EXPERT_PER_RANK = 1 << 4, /* It wants at least as many experts as ranks. */
    VLLM_PLAIN_GATE_UP = 1 << 5,   /* It cuts gate_up_proj as one matrix, as Transformers does. */
};

struct family {
    const char *model_type, *architecture;
    /* The config key that turns each bias on; FAMILY_ALWAYS; or NULL for never. */
    const char *bias_keys[BIAS_COUNT];
    struct member norms[FAMILY_NORMS]; /* Of a layer, beside the two that all have. */
    const struct experts *experts;
    /* What a config means by leaving these out. 0 derives them from the attention heads. */
    uint64_t default_head, default_kv_heads;
    bool default_tied;
    bool stores_joined; /* Checkpoints and Transformers have qkv_proj and gate_up_proj too. */
    bool may_be_quantized;
    unsigned vllm_quirks;
};

#define FAMILY_ALWAYS ""

/* How many elements of a weight share one stored element, along one of its dimensions. */
enum packing { PACK_NONE, PACK_WORD, PACK_ROW_BLOCK, PACK_COLUMN_BLOCK, PACK_COUNT };

/* One of the tensors that stand for a projection's weight. */
struct form {
    const char *suffix;
    enum dtype dtype; /* DTYPE_NONE for any of the castable ones. */
    enum packing rows, columns;
    bool transposed; /* Stored as [columns, rows]. */
    bool never_cast; /* The engine keeps it in full precision whatever the model's dtype. */
};

/* A scalar that vLLM keeps in each layer and no checkpoint has. */
struct scalar {
    const char *name;
    float value;
    enum dtype dtype; /* DTYPE_NONE for the model's own. */
};

/* Both lists end with a zeroed entry. */
struct quantization {
    const struct form *forms;
    const struct scalar *scalars; /* Beside family_attention_scales. */
};

/* These two end with a zeroed entry as well. */
extern const struct family families[];
extern const struct scalar family_attention_scales[];

extern const struct quantization quantization_none, quantization_awq, quantization_block_fp8;
extern const struct module module_qkv, module_output, module_gate_up, module_down;
extern const struct expert_names transformers_expert_names;

/* NULL if no family has that model_type. */
const struct family *family_find(const char *model_type);

size_t module_member_count(const struct module *module);

#endif
