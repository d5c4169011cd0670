#include "base/checked.h"
#include "tests/unit/check.h"
#include "tests/unit/layouts/helpers.h"

static struct layout *one_rule(unsigned shares, const char *options)
{
    return must_parse(json_text(
        "{'mesh': [['tp', %u]], 'rules': [{'match': '*', 'split': ['tp']%s}]}", shares, options));
}

static void test_each_option_gives_the_stated_rows(void **state)
{
    static const struct {
        uint64_t length;
        const char *options, *expected;
    } cases[] = {
        {8, "", "[0:2] [2:4] [4:6] [6:8]"},
        {6, ", 'uneven': 'ceil'", "[0:2] [2:4] [4:6] [0:0]"},
        {6, ", 'uneven': 'balanced'", "[0:2] [2:4] [4:5] [5:6]"},
        {6, ", 'uneven': 'pad'", "[0:2] [2:4] [4:6] [6:8]"},
        {5, ", 'uneven': 'pad', 'pad_to': 12", "[0:3] [3:6] [6:9] [9:12]"},
        {13, ", 'uneven': 'pad', 'pad_to': 8", "[0:4] [4:8] [8:12] [12:16]"},
        {19, ", 'uneven': 'balanced', 'unit': 4", "[0:8] [8:12] [12:16] [16:19]"},
        {6, ", 'unit': 3, 'repeat': true", "[0:3] [0:3] [3:6] [3:6]"},
        {12, ", 'parts': [8, 4]", "[0:2+8:9] [2:4+9:10] [4:6+10:11] [6:8+11:12]"},
        {6, ", 'parts': [4, 2], 'repeat': true", "[0:1+4:5] [1:2+4:5] [2:3+5:6] [3:4+5:6]"},
        {7, ", 'parts': [3, 4], 'uneven': 'pad'", "[0:1+3:4] [1:2+4:5] [2:3+5:6] [7:8+6:7]"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(shares_text(one_rule(4, cases[i].options), "w", SHAPE(cases[i].length)),
                            cases[i].expected);
}

static void test_the_last_mesh_axis_is_fastest_and_stages_slowest(void **state)
{
    struct layout *layout =
        must_parse(json_text("{'mesh': [['a', 2], ['b', 2]], 'stages': 2, 'rules': ["
                             "{'match': 'x', 'split': [['b', 'a']], 'stage': 1}, {'match': 'x*', "
                             "'split': [null, 'a']}]}"));

    (void)state;
    assert_string_equal(shares_text(layout, "x", SHAPE(4)), "- - - - [0:1] [2:3] [1:2] [3:4]");
    assert_non_null(strstr(shares_text(layout, "xy", SHAPE(1, 2)), "[0:1, 0:1] [0:1, 1:2]"));
    assert_string_equal(shares_text(layout, "xy", (struct shape){0}), "[] [] [] [] [] [] [] []");
}

static void test_random_rules_agree_in_both_directions(void **state)
{
    static const char *const splits[] = {"'a'", "['b', 'a']", "'a', 'b'", "'b', null, 'a'"};
    static const char *const ways[] = {"refuse", "ceil", "balanced", "pad"};
    unsigned fitted = 0;
    uint64_t random = 7;

    for (int i = 0; i < 1500; i++) {
        unsigned n[9];
        struct layout_share share;
        struct error err;

        for (size_t j = 0; j < COUNT_OF(n); j++)
            n[j] = (unsigned)check_random_below(&random, 4);

        unsigned unit = 1 + n[0], first = unit * (1 + n[1]) * 2, second = unit * (1 + n[2]);
        bool sized = n[4] == 3 || n[5] == 0;
        struct bytes extra = n[3] < 2 ? json_text(", 'parts': [%u, %u]", first, second)
                             : sized  ? json_text(", 'size': %u", first + second)
                                      : json_text(" ");
        struct shape whole = SHAPE(first + second, 12, 12);
        struct layout *layout = stored_copy(must_parse(
            json_text("{'mesh': [['a', %u], ['b', %u]], 'stages': 2, 'rules': [{'match': 'w', "
                      "'split': [%s], 'unit': %u, 'uneven': '%s', 'repeat': %s%s}]}",
                      1 + n[6], 1 + n[7], splits[n[8]], unit, ways[n[4]],
                      n[5] == 0 ? "true" : "false", (const char *)extra.data)));

        if (layout_share(layout, 0, "w", whole, NULL, helpers_arena(), &share, &err) == 0) {
            check_round_trip(layout, "w", whole);
            fitted++;
        } else {
            assert_non_null(strstr(err.message, "sizes that fit: 1"));
        }
        helpers_release(state);
    }
    assert_in_range(fitted, 1000, 1450);
}

static int share_of(struct layout *layout, uint32_t rank, struct shape whole, struct error *err)
{
    struct layout_share share;

    return layout_share(layout, rank, "w", whole, NULL, helpers_arena(), &share, err);
}

static void test_a_refused_cut_lists_the_sizes_that_fit(void **state)
{
    struct error err;

    (void)state;
    assert_refused(share_of(one_rule(2, ", 'unit': 128"), 0, SHAPE(231 * 128), &err),
                   ERROR_IMPOSSIBLE, "sizes that fit: 1, 3, 7, 11, 21, 33, 77, 231");
    assert_refused(share_of(one_rule(8, ", 'unit': 64, 'repeat': true"), 0, SHAPE(192), &err),
                   ERROR_IMPOSSIBLE, "sizes that fit: 1, 3, 6, 9,");
    assert_refused(share_of(one_rule(2, ", 'parts': [3, 3]"), 0, SHAPE(6), &err), ERROR_IMPOSSIBLE,
                   "tensor 'w': part 0 of dimension 0 has length 3");
    assert_refused(share_of(one_rule(2, ", 'parts': [2, 2]"), 0, SHAPE(6), &err), ERROR_IMPOSSIBLE,
                   "add up to 4");
    assert_refused(share_of(one_rule(2, ""), 2, SHAPE(6), &err), ERROR_BAD_REQUEST, "ranks 0 to 1");
}

static void test_pieces_that_contradict_the_rules_are_refused(void **state)
{
    struct layout *ceil = one_rule(3, ", 'uneven': 'ceil'");
    struct layout_placement placed;
    struct error err;

    (void)state;
    assert_refused(place(one_rule(2, ""), "w", PIECES({0, SHAPE(2)}, {1, SHAPE(3)}), &placed, &err),
                   ERROR_CONFLICT, "tensor 'w': rank 1 saved it with shape [3]");
    assert_refused(
        place(ceil, "w", PIECES({0, SHAPE(2)}, {1, SHAPE(1)}, {2, SHAPE(1)}), &placed, &err),
        ERROR_CONFLICT, "rank 1 saved it with shape [1]");
    assert_refused(place(ceil, "w", PIECES({3, SHAPE(2)}), &placed, &err), ERROR_CONFLICT,
                   "ranks 0 to 2");
    assert_refused(
        place(one_rule(2, ", 'uneven': 'pad'"), "w", PIECES({0, SHAPE(2)}), &placed, &err),
        ERROR_CONFLICT, "add \"size\"");
    assert_refused(layout_fit(ceil, &(struct layout_job){.ranks = 4}, &err), ERROR_CONFLICT,
                   "accounts for 3 ranks");
}

static void test_an_absent_uneven_share_is_empty_only_on_evidence(void **state)
{
    struct layout *ceil = one_rule(3, ", 'uneven': 'ceil'");
    struct layout_placement placed;
    struct error err;

    (void)state;
    assert_refused(place(ceil, "w", PIECES({0, SHAPE(2)}, {1, SHAPE(2)}), &placed, &err),
                   ERROR_CONFLICT, "share of rank 2");
    assert_ok(place(one_rule(4, ", 'uneven': 'ceil'"), "w",
                    PIECES({0, SHAPE(2)}, {1, SHAPE(2)}, {2, SHAPE(1)}), &placed, &err));
    assert_int_equal(placed.whole.dims[0], 5);
}

static void test_interleaved_layers_are_numbered_within_their_stage(void **state)
{
    static const unsigned stages[] = {0, 0, 1, 0, 1, 1}, locals[] = {0, 1, 0, 2, 1, 2};
    struct layout *layout = must_parse(json_text(
        "{'stages': 2, 'layers': {'match': '*h.*.', 'per_stage': [2, 1, 1, 2], 'segments': 2, "
        "'local_numbers': true}}"));
    struct layout_share share;
    struct error err;
    const char *back;

    (void)state;
    for (unsigned layer = 0; layer < COUNT_OF(stages); layer++) {
        const char *name = (const char *)json_text("m1.h.%u.e.7.w", layer).data;

        assert_string_equal(shares_text(layout, name, SHAPE(1)),
                            stages[layer] ? "- [0:1]" : "[0:1] -");
        assert_ok(layout_share(layout, stages[layer], name, SHAPE(1), NULL, helpers_arena(), &share,
                               &err));
        assert_string_equal(share.name,
                            (const char *)json_text("m1.h.%u.e.7.w", locals[layer]).data);
        assert_ok(
            layout_global_name(layout, stages[layer], share.name, helpers_arena(), &back, &err));
        assert_string_equal(back, name);
    }
    assert_refused(layout_share(layout, 0, "h.6.w", SHAPE(1), NULL, helpers_arena(), &share, &err),
                   ERROR_IMPOSSIBLE, "only 6 layers");
    assert_refused(layout_global_name(layout, 1, "h.3.w", helpers_arena(), &back, &err),
                   ERROR_CONFLICT, "3 layers");
}

static void test_each_mistake_in_a_document_is_named(void **state)
{
    static const char *const documents[][2] = {
        {"{'mesh': [], 'rule': []}", "unknown key \"rule\""},
        {"{'mesh': {'tp': 2}}", "\"mesh\" must list"},
        {"{'mesh': [['tp', 0]]}", "a name and a size"},
        {"{'mesh': [['tp', 2], ['tp', 2]]}", "two axes named"},
        {"{'mesh': [], 'stages': 0}", "\"stages\" must be"},
        {"{'mesh': [], 'segments': 2}", "\"segments\" must be given once"},
        {"{'stages': 2, 'layers': {'match': 'h.*.', 'per_stage': [1]}}", "has 1 entries"},
        {"{'layers': {'match': 'h.', 'per_stage': [1]}}", "needs a *"},
        {"{'rules': [{'split': []}]}", "\"match\" must be given"},
        {"[]", "must be a JSON object"},
        {"{'mesh': ", "bad JSON"},
    };
    static const char *const rules[][2] = {
        {"'splits': []", "unknown key \"splits\""},
        {"'split': 'tp'", "\"split\" must be a list"},
        {"'split': ['dp']", "\"dp\", which \"mesh\" lacks"},
        {"'split': ['tp', 'tp']", "twice"},
        {"'split': [0]", "null, an axis or a list"},
        {"'uneven': 'floor'", "refuse, ceil, balanced or pad"},
        {"'parts': [2, 0]", "\"parts\" must list"},
        {"'parts': [2, 2], 'size': 5", "add up to 4"},
        {"'unit': 1.5", "\"unit\" must be"},
        {"'repeat': 1", "true or false"},
        {"'pad_to': 8", "needs \"uneven\""},
        {"'stage': 1", "from 0 to 0"},
    };
    struct layout *layout;
    struct error err;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(documents); i++)
        assert_refused(layout_parse(json_text("%s", documents[i][0]), &layout, &err),
                       ERROR_BAD_FORMAT, documents[i][1]);
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        assert_refused(
            layout_parse(
                json_text("{'mesh': [['tp', 2]], 'rules': [{'match': 'w', %s}]}", rules[i][0]),
                &layout, &err),
            ERROR_BAD_FORMAT, rules[i][1]);
    assert_refused(
        layout_parse(json_text("{'mesh': [['a', 65536]], 'stages': 65536}"), &layout, &err),
        ERROR_TOO_LARGE, "at most 131072 ranks");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_each_option_gives_the_stated_rows, helpers_release),
        cmocka_unit_test_teardown(test_the_last_mesh_axis_is_fastest_and_stages_slowest,
                                  helpers_release),
        cmocka_unit_test_teardown(test_random_rules_agree_in_both_directions, helpers_release),
        cmocka_unit_test_teardown(test_a_refused_cut_lists_the_sizes_that_fit, helpers_release),
        cmocka_unit_test_teardown(test_pieces_that_contradict_the_rules_are_refused,
                                  helpers_release),
        cmocka_unit_test_teardown(test_an_absent_uneven_share_is_empty_only_on_evidence,
                                  helpers_release),
        cmocka_unit_test_teardown(test_interleaved_layers_are_numbered_within_their_stage,
                                  helpers_release),
        cmocka_unit_test_teardown(test_each_mistake_in_a_document_is_named, helpers_release),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
