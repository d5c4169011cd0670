/* Built-in plans: the tensors that one rank of an inference engine holds, from config.json.
 *
 * 1. Every source tensor is used, listed as dropped, or the reason for a refusal.
 * 2. The whole model is checked against the config whichever rank is asked for, so the ranks of
 *    a pod are all served or all refused.
 * 3. Only families and quantizations that the real engine has judged have a plan. */
#ifndef ENGINES_ENGINE_H
#define ENGINES_ENGINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/tensor.h"
#include "reshard/expr.h"

enum engine { ENGINE_VLLM, ENGINE_TRANSFORMERS };

/* One whole tensor of the version. */
struct engine_source {
    struct tensor tensor;    /* Named as after the name map; the dtype is the stored one. */
    const struct expr *expr; /* Computes it. */
    const char *stored_name; /* Before the name map. NULL means the same. */
    /* The `parts` that the source layout's rule gives this tensor along `parts_axis`, if any.
     * They are the only evidence of the order inside a fused tensor. */
    const uint64_t *parts;
    size_t part_count;
    uint32_t parts_axis;
};

struct engine_request {
    enum engine engine;
    struct bytes config; /* The text of config.json. */
    uint64_t tp, pp;
    uint64_t rank;     /* Stage x tp + tensor rank. */
    enum dtype cast;   /* What dtype= asks for, or DTYPE_NONE. */
    bool list_missing; /* For a dry run: an absent tensor is listed instead of refused. */
    const struct engine_source *sources;
    size_t source_count;
    /* Tells whether two sources of one dtype and shape hold the same bits. It is asked only when
     * the config ties the head to the embedding and both are stored. NULL means that they don't. */
    int (*same_values)(void *context, size_t a, size_t b, bool *same, struct error *err);
    void *context;
};

struct engine_dropped {
    size_t source;
    const char *reason; /* Such as "optimizer state". */
};

struct engine_plan {
    const char *file_name;            /* Ends in .safetensors. */
    const struct named_expr *tensors; /* Sorted by name. */
    size_t tensor_count;
    const struct engine_dropped *dropped; /* What no rank gets. */
    size_t dropped_count;
    const char *const *missing; /* Empty unless the request has list_missing. */
    size_t missing_count;
};

/* An unknown name is ERROR_BAD_REQUEST. */
int engine_from_name(const char *name, enum engine *out, struct error *err);

/* The plan lives in the arena and borrows only the sources' expressions. Sizes or a rank out of
 * range are ERROR_BAD_REQUEST, a malformed config is ERROR_BAD_FORMAT, and a model or a cut that
 * the engine could not run is ERROR_IMPOSSIBLE. */
int engine_plan(const struct engine_request *request, struct arena *arena, struct engine_plan *out,
                struct error *err);

#endif
