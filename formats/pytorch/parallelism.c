#include "formats/pytorch/parallelism.h"

static bool is_above_one(const struct pickle_value *value)
{
    uint64_t number;

    return pickle_u64(value, &number) && number > 1;
}

/* DeepSpeed's mp_world_size also counts sequence parallelism, which cuts no weights. Later releases
 * tell the two apart. */
const char *parallelism_stated(const struct pickle_value *saved)
{
    const struct pickle_value *degrees = pickle_get(saved, "checkpoint_parallel_dimensions");
    const struct pickle_value *args = pickle_get(saved, "args");

    if (is_above_one(pickle_attribute(args, "pipeline_model_parallel_size")) ||
        is_above_one(pickle_get(degrees, "pp_degree")) ||
        pickle_is_none(pickle_get(saved, "module")))
        return "pipeline";
    if (is_above_one(pickle_attribute(args, "tensor_model_parallel_size")) ||
        is_above_one(degrees ? pickle_get(degrees, "tp_degree")
                             : pickle_get(saved, "mp_world_size")))
        return "tensor";
    if (is_above_one(pickle_attribute(args, "expert_model_parallel_size")) ||
        pickle_length(pickle_get(saved, "ds_autoep_layers")) > 0 ||
        pickle_length(pickle_get(saved, "autoep_layers")) > 0 ||
        pickle_length(pickle_get(saved, "num_experts")) > 0)
        return "expert";
    return NULL;
}
