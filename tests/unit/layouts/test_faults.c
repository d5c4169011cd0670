/* Fails each allocation in turn through the life of every kind of layout. */
#include "base/checked.h"
#include "base/fault.h"
#include "layouts/mindspore/mindformers.h"
#include "layouts/mindspore/strategy.h"
#include "tests/unit/check.h"
#include "tests/unit/layouts/helpers.h"

struct life {
    struct layout *parsed, *restored;
    struct buffer stored, written;
    struct arena arena;
};

static int use(struct life *life, struct error *err)
{
    const struct layout *layout = life->restored;
    struct layout_pieces pieces = {.name = "h.0.w", PIECES({0, SHAPE(2)}, {1, SHAPE(2)})};
    struct layout_placement placed;
    struct layout_share share;
    uint32_t groups[2];

    if (layout_place(layout, &pieces, &life->arena, &placed, err) < 0 ||
        layout_share(layout, 1, "h.0.w", SHAPE(4), NULL, &life->arena, &share, err) < 0 ||
        layout_replica_groups(layout, "h.0.w", SHAPE(4), NULL, 2, groups, err) < 0)
        return -1;
    assert_int_equal(placed.whole.dims[0], 4);
    assert_int_equal(share.selection.axes[0].intervals[0].start, 2);
    if (layout_kind(layout) != LAYOUT_STRATEGY)
        return 0;
    if (strategy_write(layout, STRATEGY_PROTOBUF, &life->written, err) < 0)
        return -1;
    return strategy_write(layout, STRATEGY_JSON, &life->written, err);
}

static int live(struct life *life, struct bytes body, struct error *err)
{
    struct tensor samples[] = {{.name = "h.0.w", .shape = SHAPE(2)},
                               {.name = "adam_m.h.0.w", .shape = SHAPE(4)}};

    if (mindformers_parse(body, &life->parsed, err) < 0 ||
        (!life->parsed && layout_parse(body, &life->parsed, err) < 0) ||
        layout_fit(life->parsed, &(struct layout_job){2, samples, 2}, err) < 0 ||
        layout_serialize(life->parsed, &life->stored, err) < 0 ||
        layout_deserialize((struct bytes){life->stored.data, life->stored.size}, &life->restored,
                           err) < 0)
        return -1;
    return use(life, err);
}

static void test_each_allocation_may_fail(void **state)
{
    const struct bytes bodies[] = {
        json_text(
            "{'mesh': [['t', 2]], 'rules': [{'match': '*', 'split': ['t'], 'uneven': 'ceil'}], "
            "'layers': {'match': 'h.*.', 'per_stage': [1], 'local_numbers': true}}"),
        json_text("{'parallel_strategy_item': {'Add': {'stage': 0, 'parallel_strategy': [[2]]}}, "
                  "'parallel_layout_item': {'h.0.w': {'dev_matrix': [2], 'tensor_map': [0], "
                  "'tensor_shape': [4]}}}"),
        json_text("{'h.0.w': [[1, 2], [[1, 0]], [], 0, 0, 0, [0]]}"),
        json_text("{'state_dict_metadata': {'h.0.w': {'global_shape': [4], "
                  "'axis_fragmentations': [2]}}, 'storage_data': {"
                  "'(`h.0.w`, (0,))': [{'file_name': 'a', 'storage_rank': 0}], "
                  "'(`h.0.w`, (1,))': [{'file_name': 'b', 'storage_rank': 1}]}}"),
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        bool faulted = true;

        for (unsigned long nth = 1; faulted; nth++) {
            struct life life = {0};
            struct error err = {0};
            int rc;

            fault_arm(FAULT_ALLOC, nth, false);
            rc = live(&life, bodies[i], &err);
            faulted = fault_disarm();
            assert_true(faulted || nth > 1);
            assert_int_equal(rc, faulted ? -1 : 0);
            assert_int_equal(err.kind, faulted ? ERROR_NO_MEMORY : ERROR_NONE);
            layout_free(life.parsed);
            layout_free(life.restored);
            buffer_release(&life.stored);
            buffer_release(&life.written);
            arena_release(&life.arena);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_each_allocation_may_fail, helpers_release),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
