#include "reshard/coverage.h"

#include "tests/unit/check.h"
#include "tests/unit/reshard/model.h"

/* How many of the given slices hold each element. */
static unsigned *count_holders(struct model *model, const struct selection *slices, size_t count,
                               uint64_t *elements)
{
    unsigned *holders;

    assert_true(shape_elements(model->whole, elements));
    holders = model_alloc(model, *elements, sizeof *holders);
    for (size_t i = 0; i < count; i++) {
        size_t size;
        const uint64_t *positions = model_positions(model, slices[i], &size);

        for (size_t j = 0; j < size; j++)
            if (positions[j] != MODEL_PADDING)
                holders[positions[j]]++;
    }
    return holders;
}

static enum coverage_verdict check_verdict(struct model *model)
{
    const size_t count = model->slice_count;
    uint64_t elements, first = 0, *region;
    const unsigned *holders = count_holders(model, model->slices, count, &elements);
    struct coverage found, hole;
    bool has_hole = false;
    struct error err;
    size_t size;

    assert_ok(coverage_prove(model->whole, model->slices, count, &model->arena, &found, &err));
    assert_ok(coverage_find_hole(model->whole, model->slices, count, &model->arena, &hole, &err));
    for (uint64_t i = 0; i < elements; i++)
        has_hole = has_hole || holders[i] == 0;
    assert_int_equal(hole.verdict, has_hole ? COVERAGE_HOLE : COVERAGE_EXACT);
    while (first < elements && holders[first] == 1)
        first++;
    if (first == elements) {
        assert_int_equal(found.verdict, COVERAGE_EXACT);
        return found.verdict;
    }
    assert_int_equal(found.verdict, holders[first] ? COVERAGE_OVERLAP : COVERAGE_HOLE);
    region = model_positions(model, found.region, &size);
    assert_true(size > 0 && region[0] == first);
    for (size_t i = 0; i < size; i++)
        assert_int_equal(holders[region[i]], holders[first]);
    if (found.verdict == COVERAGE_OVERLAP) {
        assert_true(selection_intersects(found.region, model->slices[found.first], model->whole));
        assert_true(selection_intersects(found.region, model->slices[found.second], model->whole));
    }
    return found.verdict;
}

static struct selection any_box(struct model *model)
{
    struct selection any = model_any_selection(model);
    struct selection_axis *axes = model_alloc(model, any.ndim, sizeof *axes);

    for (uint32_t dim = 0; dim < any.ndim; dim++)
        axes[dim] = (struct selection_axis){1, any.axes[dim].intervals};
    return (struct selection){any.ndim, axes};
}

static void test_verdicts_equal_the_model(void **state)
{
    unsigned seen[COVERAGE_OVERLAP + 1] = {0};

    (void)state;
    for (uint64_t seed = 0; seed < 1500; seed++) {
        struct model model;

        model_init(&model, seed);
        assert_int_equal(check_verdict(&model), COVERAGE_EXACT);
        if (seed % 3 > 0)
            model.slices[seed % model.slice_count] = model.slices[model.slice_count - 1];
        model.slice_count -= seed % 3 > 0;
        if (seed % 3 < 2)
            model.slices[model.slice_count++] = any_box(&model);
        seen[check_verdict(&model)]++;
        model_release(&model);
    }
    assert_true(seen[COVERAGE_HOLE] > 100 && seen[COVERAGE_OVERLAP] > 100);
}

/* Comparing every pair of these would take seventeen billion steps. */
static void test_a_hole_is_named_among_the_most_ranks(void **state)
{
    enum { ROWS = 512, COLUMNS = LIMIT_RANKS / ROWS };
    const struct shape whole = {2, (uint64_t[]){3 * ROWS, 5 * COLUMNS}};
    struct model model = {0};
    struct selection *slices = model_alloc(&model, LIMIT_RANKS, sizeof *slices);
    char text[SELECTION_TEXT_SIZE];
    struct coverage found;
    struct error err;

    (void)state;
    for (uint64_t i = 0; i < LIMIT_RANKS; i++)
        assert_ok(selection_box((uint64_t[]){i % ROWS * 3, i / ROWS * 5},
                                (struct shape){2, (uint64_t[]){3, 5}}, &model.arena, &slices[i],
                                &err));
    assert_ok(coverage_prove(whole, slices, LIMIT_RANKS, &model.arena, &found, &err));
    assert_int_equal(found.verdict, COVERAGE_EXACT);
    assert_ok(coverage_prove(whole, slices, LIMIT_RANKS - 1, &model.arena, &found, &err));
    assert_int_equal(found.verdict, COVERAGE_HOLE);
    assert_string_equal(selection_text(found.region, text), "[1533:1536, 1275:1280]");
    model_release(&model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_verdicts_equal_the_model),
        cmocka_unit_test(test_a_hole_is_named_among_the_most_ranks),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
