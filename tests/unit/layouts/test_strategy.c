#include "layouts/mindspore/strategy.h"

#include "base/checked.h"
#include "tests/unit/check.h"
#include "tests/unit/layouts/helpers.h"

static struct layout *rewritten(const struct layout *layout, enum strategy_form form)
{
    struct buffer file = {0};
    struct layout *copy;
    struct error err;

    assert_ok(strategy_write(layout, form, &file, &err));
    copy = must_parse((struct bytes){file.data, file.size});
    buffer_release(&file);
    return copy;
}

static void test_known_layouts_hold_known_rows_in_every_form(void **state)
{
    static const char *const cases[][2] = {
        {"[2, 2], [0], [], 0", "[0:8] [8:16] [0:8] [8:16]"},
        {"[2, 2], [[0, 1]], [], 0", "[0:4] [8:12] [4:8] [12:16]"},
        {"[2, 2], [0], [], 0, 2, -1", "[0:4] [8:12] [4:8] [12:16]"},
        {"[2, 2], [0], [], 0, 0, -1", "[0:8] [8:16] [0:8] [8:16]"},
        {"[2, 4], [1], [], 0, 1, 2", "[0:4] [4:8] [0:4] [4:8] [8:12] [12:16] [8:12] [12:16]"},
        {"[2, 2, 2], [1], [], 0, 1, -1", "[0:2] [2:4] [8:10] [10:12] [4:6] [6:8] [12:14] [14:16]"},
        {"[2, 3], [-1], [], 0, 1, 2", "[0:8] [8:16] [0:8] [8:16] [0:8] [8:16]"},
        {"[2, 2], [1], [11, 5], 0", "[0:11] [0:11] [11:16] [11:16]"},
        {"[2], [0], [], 2", "[0:4+8:12] [4:8+12:16]"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct layout *layout = must_parse(json_text("{'w': [%s]}", cases[i][0]));
        struct layout *forms[] = {layout, stored_copy(layout), rewritten(layout, STRATEGY_PROTOBUF),
                                  rewritten(layout, STRATEGY_JSON)};

        for (size_t j = 0; j < COUNT_OF(forms); j++) {
            assert_string_equal(shares_text(forms[j], "w", SHAPE(16)), cases[i][1]);
            check_round_trip(forms[j], "w", SHAPE(16));
        }
    }
}

static struct layout *expanded(const char *map, const char *shape)
{
    return stored_copy(
        must_parse(json_text("{'parallel_layout_item': {'w': {'dev_matrix': [2, 2, 2], "
                             "'tensor_map': %s, 'tensor_shape': %s}}}",
                             map, shape)));
}

static void test_expanded_maps_are_nested_again_unless_ambiguous(void **state)
{
    struct layout *nested = must_parse(json_text("{'w': [[2, 2, 2], [2, [0, 1]], [], 0]}"));
    struct layout *unclear = expanded("[2, 0, 1]", "[2, 2, 4]");
    struct layout_placement placed;
    struct error err;

    (void)state;
    assert_string_equal(shares_text(expanded("[2, 0, 1]", "[6, 2, 4]"), "w", SHAPE(6, 8)),
                        shares_text(nested, "w", SHAPE(6, 8)));
    check_round_trip(expanded("[2, 0, 1]", "[6, 2, 4]"), "w", SHAPE(6, 8));
    check_round_trip(expanded("[0, 1, -1]", "null"), "w", SHAPE(8, 3));
    assert_string_equal(shares_text(unclear, "w", SHAPE(2, 8)),
                        shares_text(nested, "w", SHAPE(2, 8)));
    assert_refused(place(unclear, "w", PIECES({0, SHAPE(1, 2)}), &placed, &err), ERROR_CONFLICT,
                   "several ways");
    assert_refused(place(expanded("[0, -1]", "null"), "w", PIECES({0, SHAPE(4)}), &placed, &err),
                   ERROR_CONFLICT, "2 entries for the shape [4]");
}

static void test_a_recorded_shape_exposes_whole_and_foreign_pieces(void **state)
{
    struct layout *layout = expanded("[0, -1]", "[8, 3]");
    struct layout_placement placed;
    struct error err;

    (void)state;
    assert_ok(place(layout, "w", PIECES({0, SHAPE(8, 3)}, {1, SHAPE(8, 3)}), &placed, &err));
    assert_true(placed.saved_whole && placed.slice_count == 1 && placed.whole.dims[0] == 8);
    assert_refused(place(layout, "w", PIECES({0, SHAPE(2, 3)}), &placed, &err), ERROR_CONFLICT,
                   "records [8, 3]");
}

static void test_companions_are_cut_as_they_were_saved(void **state)
{
    static const struct {
        const char *name;
        uint64_t rows;
        const char *expected;
    } cases[] = {
        {"accu_grads.w", 4, "[0:4] [4:8] [0:4] [4:8]"},
        {"accu_grads.w", 2, "[0:2] [4:6] [2:4] [6:8]"},
        {"adam_m.w", 2, "[0:2] [4:6] [2:4] [6:8]"},
        {"adam_m.w", 4, "[0:4] [4:8] [0:4] [4:8]"},
        {"adam_m.w", 8, "[0:8] [0:8] [0:8] [0:8]"},
        {"ema.w", 8, "[0:8] [0:8] [0:8] [0:8]"},
    };
    struct error err;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct layout *layout = must_parse(json_text(
            "{'w': [[2, 2], [0], [], 0, 2, -1], 'accu_grads.w': [[2, 2], [0], [], 0, 2, -1]}"));
        struct tensor samples[] = {{.name = cases[i].name, .shape = SHAPE(cases[i].rows)},
                                   {.name = "w", .shape = SHAPE(2)}};

        assert_ok(layout_fit(layout, &(struct layout_job){4, samples, 2}, &err));
        assert_string_equal(shares_text(stored_copy(layout), cases[i].name, SHAPE(8)),
                            cases[i].expected);
        check_round_trip(layout, cases[i].name, SHAPE(8));
        assert_true(layout_tensor_is_optional(layout, 0) && !layout_tensor_is_optional(layout, 1));
    }
}

static void test_a_shared_tensor_comes_from_the_lowest_whole_stage(void **state)
{
    struct layout *layout = must_parse(json_text("{'0-e': [[2], [0, -1]], '1-e': [[2], [-1, 0]], "
                                                 "'0-n': [[2], [0]], '1-n': [[1, 2], [0]]}"));
    char text[SELECTION_TEXT_SIZE];
    struct layout_placement placed;
    struct error err;

    (void)state;
    check_round_trip(layout, "e", SHAPE(4, 6));
    assert_ok(place(layout, "e", PIECES({0, SHAPE(2, 6)}, {2, SHAPE(4, 3)}, {3, SHAPE(4, 3)}),
                    &placed, &err));
    assert_true(placed.slice_count == 3 && placed.cover_count == 2);
    assert_string_equal(selection_text(placed.slices[0], text), "[0:4, 0:3]");
    assert_ok(place(layout, "n", PIECES({0, SHAPE(2)}, {2, SHAPE(2)}), &placed, &err));
    assert_int_equal(placed.slice_count, 1);
}

static struct strategy_file stage_file(const char *path, unsigned stage, const char *name,
                                       const char *map)
{
    return (struct strategy_file){
        path,
        json_text("{'parallel_strategy_item': {'Add': {'stage': %u}}, 'parallel_layout_item': "
                  "{'%s': {'dev_matrix': [2], 'tensor_map': %s}}}",
                  stage, name, map)};
}

static void test_stage_files_merge_in_any_order(void **state)
{
    struct strategy_file files[] = {
        stage_file("c.json", 1, "b", "[0]"),   {"notes.txt", json_text("hello")},
        stage_file("b.json", 0, "a-1", "[0]"), stage_file("a.json", 1, "b", "[ 0]"),
        stage_file("d.json", 1, "b", "[-1]"),
    };
    struct strategy_file weights = {"net.ckpt", json_text("\n\x03\n\x01w")};
    struct layout *layout;
    struct error err;

    (void)state;
    assert_ok(strategy_merge(files, 4, &layout, &err));
    layout = rewritten(keep_layout(layout), STRATEGY_PROTOBUF);
    assert_string_equal(shares_text(layout, "a-1", SHAPE(2)), "[0:1] [1:2] - -");
    assert_string_equal(shares_text(layout, "b", SHAPE(2)), "- - [0:1] [1:2]");
    assert_refused(strategy_merge(files, 2, &layout, &err), ERROR_BAD_FORMAT, "but not stage 0");
    assert_refused(strategy_merge(files, 5, &layout, &err), ERROR_BAD_FORMAT,
                   "d.json: parameter 'b': stage 1 already has another layout");
    assert_refused(strategy_merge(&weights, 1, &layout, &err), ERROR_BAD_FORMAT,
                   "net.ckpt: it is no");
}

static void test_no_stage_is_guessed_or_lost(void **state)
{
    const char *form = "{'parallel_strategy_item': {'A': {'stage': 0}, 'B': {'stage': 1}}, "
                       "'parallel_layout_item': {'%s': {'dev_matrix': [2], 'tensor_map': [0]}}}";
    struct strategy_file files[] = {
        stage_file("0.json", 0, "w", "[0]"),
        {"1.json", json_text("{'parallel_strategy_item': {'A': {'stage': 1}}, "
                             "'parallel_layout_item': {}}")},
    };
    struct buffer out = {0};
    struct layout *layout;
    struct error err;

    (void)state;
    assert_refused(layout_parse(json_text(form, "w"), &layout, &err), ERROR_BAD_FORMAT,
                   "operators of stages 0 and 1");
    layout = rewritten(must_parse(json_text(form, "0-w")), STRATEGY_PROTOBUF);
    assert_string_equal(shares_text(layout, "w", SHAPE(2)), "[0:1] [1:2]");
    assert_ok(strategy_merge(files, 2, &layout, &err));
    assert_refused(strategy_write(keep_layout(layout), STRATEGY_JSON, &out, &err), ERROR_IMPOSSIBLE,
                   "stage 1 has no parameters");
}

static void test_a_pipeline_only_strategy_takes_its_size_from_the_job(void **state)
{
    const char *form = "{'parallel_layout_item': {'%s': {'dev_matrix': [], 'tensor_map': []}}}";
    struct strategy_file files[] = {{"rank_10.json", json_text(form, "b")},
                                    {"rank_9.json", json_text(form, "a")}};
    struct layout *layout;
    struct error err;

    (void)state;
    assert_ok(strategy_merge(files, 2, &layout, &err));
    assert_string_equal(shares_text(keep_layout(layout), "b", SHAPE(3)), "- [0:3]");
    assert_refused(layout_fit(layout, &(struct layout_job){.ranks = 3}, &err), ERROR_CONFLICT,
                   "2 pipeline stages");
    assert_ok(layout_fit(layout, &(struct layout_job){.ranks = 4}, &err));
    assert_string_equal(shares_text(stored_copy(layout), "b", SHAPE(3)), "- - [0:3] [0:3]");
}

static void test_files_are_told_by_content(void **state)
{
#define BYTES(text)                                                                                \
    {                                                                                              \
        (const uint8_t *)(text), sizeof(text) - 1                                                  \
    }
    const struct {
        struct bytes body;
        enum strategy_file_kind kind;
    } cases[] = {
        {BYTES("\x08\x01"), STRATEGY_FILE_STRATEGY},
        {BYTES("\x08\x01\x1a\x20\x0a"), STRATEGY_FILE_NONE},
        {BYTES("\x0a\x07\x0a\x01g\x12\x02\x08\x00\x12\x02\x08\x00"), STRATEGY_FILE_GROUP},
        {BYTES("\x0a\x0e\x0a\x01w\x12\x09\x12\x04Int8\x1a\x01\x05"), STRATEGY_FILE_NONE},
        {BYTES("\xef\xbb\xbf\r\n{\"parallel_layout_item\": {}}"), STRATEGY_FILE_STRATEGY},
        {BYTES("{\"keys\": [\"parallel_layout_item\"]}"), STRATEGY_FILE_NONE},
        {BYTES(""), STRATEGY_FILE_NONE},
    };
    enum strategy_file_kind kind;
    struct error err;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(strategy_identify(cases[i].body, &kind, &err));
        assert_int_equal(kind, cases[i].kind);
    }
}

static void test_each_unsound_entry_is_named(void **state)
{
    static const char *const cases[][2] = {
        {"[[0], [0]]", "axis of size 0"},
        {"[[2], [1]]", "names axis 1, but dev_matrix has 1"},
        {"[[2], [0, 0]]", "axis 0 twice"},
        {"[[2], ['x']]", "an axis or a list"},
        {"[[4], [-1], [], 0, 1, 3]", "does not divide the 4 replicas"},
        {"[[2], [0], [1, 2, 3]]", "has 3 entries"},
        {"[[2, 2], [0, 1], [1, 2, 3, 3]]", "side by side"},
        {"[[2], [0], [1, -2]]", "-2 rows"},
        {"[[2, 2], [0], [], 2, 2, -1]", "both field bands and optimizer sharding"},
        {"[[2], [0]], 'v': [[3], [0]]", "'v': its dev_matrix has 3 devices"},
        {"[[2], [0], [4], 0, true, '']", "parameter_layout_dict"},
        {"{}", "expected [dev_matrix"},
    };
    struct buffer out = {0};
    struct layout *layout;
    struct error err;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(layout_parse(json_text("{'w': %s}", cases[i][0]), &layout, &err),
                       ERROR_BAD_FORMAT, cases[i][1]);
    assert_refused(layout_parse(json_text("{}"), &layout, &err), ERROR_BAD_FORMAT, "no parameter");
    assert_refused(strategy_write(must_parse(json_text("{'mesh': []}")), STRATEGY_JSON, &out, &err),
                   ERROR_IMPOSSIBLE, "'rules'");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_known_layouts_hold_known_rows_in_every_form,
                                  helpers_release),
        cmocka_unit_test_teardown(test_expanded_maps_are_nested_again_unless_ambiguous,
                                  helpers_release),
        cmocka_unit_test_teardown(test_a_recorded_shape_exposes_whole_and_foreign_pieces,
                                  helpers_release),
        cmocka_unit_test_teardown(test_companions_are_cut_as_they_were_saved, helpers_release),
        cmocka_unit_test_teardown(test_a_shared_tensor_comes_from_the_lowest_whole_stage,
                                  helpers_release),
        cmocka_unit_test_teardown(test_no_stage_is_guessed_or_lost, helpers_release),
        cmocka_unit_test_teardown(test_stage_files_merge_in_any_order, helpers_release),
        cmocka_unit_test_teardown(test_a_pipeline_only_strategy_takes_its_size_from_the_job,
                                  helpers_release),
        cmocka_unit_test_teardown(test_files_are_told_by_content, helpers_release),
        cmocka_unit_test_teardown(test_each_unsound_entry_is_named, helpers_release),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
