/* What an engine plan needs of a config.json. */
#ifndef ENGINES_CONFIG_H
#define ENGINES_CONFIG_H

#include "engines/engine.h"
#include "engines/families.h"

enum { CONFIG_MAX_LAYERS = 4096, CONFIG_MAX_LENGTH = 1 << 24 };

struct engine_config {
    enum engine engine;
    const struct family *family;
    const struct quantization *quantization;
    uint64_t layers, heads, kv_heads;
    uint64_t lengths[LENGTH_COUNT]; /* 0 for one that no weight has. */
    uint64_t packing[PACK_COUNT];   /* 1 for one that the quantization lacks. */
    bool biases[BIAS_COUNT];
    bool tied;
    bool has_experts[CONFIG_MAX_LAYERS];
};

/* Refuses a family or a quantization that this engine has not judged. */
int engine_config_parse(struct bytes text, enum engine engine, struct engine_config *out,
                        struct error *err);
/* Whether the plan is for vLLM and the family has that quirk there. */
bool engine_config_has_quirk(const struct engine_config *config, enum vllm_quirk quirk);

#endif
