/* A name map's document, and what its rules make of a small model. The same bytes are also read as
 * a job's YAML. */
#include "base/checked.h"
#include "formats/yaml_settings.h"
#include "layouts/maps/apply.h"
#include "layouts/name_map.h"
#include "tests/fuzz/fuzz.h"

static void apply(const struct map_rules *rules)
{
    static const uint64_t DIMS[] = {2, 12, 4};
    static const struct tensor stored[] = {
        {"a", {2, DIMS + 1}, 96, DTYPE_BF16, 0},   {"a.exp_avg", {2, DIMS + 1}, 192, DTYPE_F32, 0},
        {"a.step", {0, NULL}, 4, DTYPE_F32, 0},    {"b.0", {2, DIMS + 1}, 96, DTYPE_BF16, 0},
        {"b.1", {2, DIMS + 1}, 96, DTYPE_BF16, 0}, {"c.weight", {3, DIMS}, 48, DTYPE_F4, 0},
    };
    struct named_expr tensors[COUNT_OF(stored)];
    struct map_request request = {rules, .switches = rules->scope.switches, .tensors = tensors,
                                  .count = COUNT_OF(stored)};
    struct map_result result;
    struct arena arena = {0};
    struct error err = {0};

    for (size_t i = 0; i < COUNT_OF(stored); i++)
        tensors[i] =
            (struct named_expr){stored[i].name, expr_stored(&stored[i], NULL, &arena, &err)};
    if (fuzz_accepted(map_apply(&request, &arena, &result, &err), &err)) {
        for (size_t i = 0; i < result.count; i++)
            assert(expr_part_count(result.tensors[i].expr) > 0);
    }
    arena_release(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const path[] = {"model", NULL};
    const struct bytes text = {data, size};
    json_t *wanted = json_pack("{sn}", "a"), *found = NULL;
    struct name_map *map = NULL;
    struct error err = {0};

    if (fuzz_accepted(name_map_parse(text, &map, &err), &err) && name_map_rules(map))
        apply(name_map_rules(map));
    name_map_free(map);
    if (fuzz_accepted(yaml_settings_read(text, path, wanted, &found, &err), &err))
        json_decref(found);
    json_decref(wanted);
    return 0;
}
