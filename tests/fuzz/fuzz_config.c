/* A model's config.json, as the engine plans read it. */
#include "engines/engine.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uint64_t DIMS[] = {12, 8};
    struct engine_source embedding = {
        .tensor = {"model.embed_tokens.weight", {2, DIMS}, 192, DTYPE_BF16, 0}};
    /* With absent tensors merely listed, planning goes through the whole model. */
    struct engine_request request = {
        .engine = size % 2 ? ENGINE_VLLM : ENGINE_TRANSFORMERS,
        .config = {data, size},
        .tp = 2,
        .pp = 1 + size / 2 % 2,
        .rank = 1,
        .list_missing = true,
        .sources = &embedding,
        .source_count = 1,
    };
    struct engine_plan plan;
    struct arena arena = {0};
    struct error err = {0};

    embedding.expr = expr_stored(&embedding.tensor, NULL, &arena, &err);
    if (embedding.expr && fuzz_accepted(engine_plan(&request, &arena, &plan, &err), &err)) {
        for (size_t i = 0; i < plan.tensor_count; i++) {
            const struct tensor *tensor = &plan.tensors[i].expr->type;
            uint64_t bytes = 0;
            bool fits = shape_bytes(tensor->shape, tensor->dtype, &bytes);

            assert(fits && bytes == tensor->bytes);
        }
    }
    arena_release(&arena);
    return 0;
}
