#include "layouts/mindspore/mindformers.h"
#include "layouts/pytorch/dcp.h"
#include "tests/unit/check.h"
#include "tests/unit/layouts/helpers.h"

static int add_shard(struct layout *layout, uint32_t rank, const char *name, const char *offsets,
                     struct shape shape, struct error *err)
{
    return dcp_layout_add(layout, rank, json_text("{'%s': {'saved_offsets': %s}}", name, offsets),
                          &(struct tensor){.name = name, .shape = shape}, 1, err);
}

static void test_pytorch_shards_may_be_uneven_empty_or_written_once(void **state)
{
    struct layout_share share;
    struct layout *layout;
    struct error err;

    (void)state;
    assert_ok(dcp_layout_new(&layout, &err));
    assert_ok(add_shard(keep_layout(layout), 2, "w", "[3]", SHAPE(0), &err));
    assert_ok(add_shard(layout, 0, "w", "[0]", SHAPE(2), &err));
    assert_ok(add_shard(layout, 1, "w", "[2]", SHAPE(1), &err));
    assert_ok(add_shard(layout, 1, "step", "[]", (struct shape){0}, &err));
    assert_refused(add_shard(layout, 0, "v", "[0]", SHAPE(1, 1), &err), ERROR_BAD_FORMAT,
                   "tensor 'v': it needs \"saved_offsets\"");
    assert_ok(layout_fit(layout, &(struct layout_job){0}, &err));
    layout = stored_copy(layout);
    assert_string_equal(shares_text(layout, "w", SHAPE(3)), "[0:2] [2:3] [0:0]");
    assert_string_equal(shares_text(layout, "step", (struct shape){0}), "[] [] []");
    check_round_trip(layout, "w", SHAPE(3));
    assert_ok(layout_fit(layout, &(struct layout_job){.ranks = 4}, &err));
    assert_refused(layout_share(layout, 3, "w", SHAPE(3), NULL, helpers_arena(), &share, &err),
                   ERROR_IMPOSSIBLE, "rank 3 saved no slice");
}

static struct bytes metadata(const char *last_key)
{
    return json_text(
        "{'state_dict_metadata': {'w': {'global_shape': [2, 6], 'axis_fragmentations': [1, 2]}}, "
        "'storage_data': {"
        "'(`w`, (0,))': [{'file_name': 'a.safetensors', 'storage_rank': 0, 'rank_group': [0, 1]}],"
        "'%s': [{'file_name': 'b.safetensors', 'storage_rank': 3, 'rank_group': [2, 3]}]}}",
        last_key);
}

static void test_mindformers_offsets_are_slice_numbers(void **state)
{
    struct layout_placement placed;
    struct layout *layout;
    struct error err;
    uint32_t rank = 0;

    (void)state;
    assert_ok(mindformers_parse(metadata("(`w`, (1,))"), &layout, &err));
    layout = stored_copy(keep_layout(layout));
    assert_string_equal(shares_text(layout, "w", SHAPE(2, 6)),
                        "[0:2, 0:3] [0:2, 0:3] [0:2, 3:6] [0:2, 3:6]");
    check_round_trip(layout, "w", SHAPE(2, 6));
    assert_int_equal(mindformers_file_count(layout), 2);
    assert_true(mindformers_storage_rank(layout, "iteration_1/b.safetensors", &rank) && rank == 3);
    assert_refused(place(layout, "w", PIECES({0, SHAPE(2, 6)}), &placed, &err), ERROR_CONFLICT,
                   "gives that rank [2, 3]");
    assert_refused(mindformers_parse(metadata("(`w`, (2,))"), &layout, &err), ERROR_BAD_FORMAT,
                   "no slice of that number");
    assert_refused(mindformers_parse(metadata("(`w`, (0, 3))"), &layout, &err), ERROR_BAD_FORMAT,
                   "one slice number");
    assert_refused(mindformers_parse(json_text("{'state_dict_metadata': {"), &layout, &err),
                   ERROR_BAD_FORMAT, "bad JSON");
    assert_ok(mindformers_parse(json_text("{'epoch': 1}"), &layout, &err));
    assert_null(layout);
}

static void test_mindformers_file_names_hold_two_numbers(void **state)
{
    uint32_t rank = 0, world = 0;

    (void)state;
    assert_true(mindformers_file_rank("a/q-3-opt-0000005-0000008.safetensors", &rank, &world));
    assert_true(rank == 5 && world == 8);
    assert_false(mindformers_file_rank("model-00001-of-00002.safetensors", &rank, &world));
    assert_false(mindformers_file_rank("mymodel-0000000-0000001.safetensors", &rank, &world));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_pytorch_shards_may_be_uneven_empty_or_written_once,
                                  helpers_release),
        cmocka_unit_test_teardown(test_mindformers_offsets_are_slice_numbers, helpers_release),
        cmocka_unit_test_teardown(test_mindformers_file_names_hold_two_numbers, helpers_release),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
