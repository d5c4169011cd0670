#include "reshard/selection.h"

#include "tests/unit/check.h"
#include "tests/unit/reshard/model.h"

static bool share_an_element(struct model *model, struct selection a, struct selection b)
{
    size_t count_a, count_b;
    const uint64_t *of_a = model_positions(model, a, &count_a);
    const uint64_t *of_b = model_positions(model, b, &count_b);
    uint64_t elements;
    bool *in_a, shared = false;

    assert_true(shape_elements(model->whole, &elements));
    in_a = model_alloc(model, elements, sizeof *in_a);
    for (size_t i = 0; i < count_a; i++)
        if (of_a[i] != MODEL_PADDING)
            in_a[of_a[i]] = true;
    for (size_t i = 0; i < count_b; i++)
        shared = shared || (of_b[i] != MODEL_PADDING && in_a[of_b[i]]);
    return shared;
}

static void test_predicates_equal_the_model(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 1000; seed++) {
        struct model model;
        struct selection a, copy;
        struct shape shape;
        struct error err;
        size_t count, copied;
        bool padded = false;

        model_init(&model, seed);
        a = model_any_selection(&model);
        assert_int_equal(selection_intersects(a, model.slices[0], model.whole),
                         share_an_element(&model, a, model.slices[0]));
        assert_ok(selection_copy(a, &model.arena, &copy, &err));
        assert_ok(selection_shape(a, &model.arena, &shape, &err));
        assert_true(selection_equal(a, copy) && selection_has_shape(copy, shape));

        const uint64_t *positions = model_positions(&model, a, &count);
        const uint64_t *of_copy = model_positions(&model, copy, &copied);

        assert_int_equal(copied, count);
        assert_memory_equal(of_copy, positions, count * sizeof *positions);
        for (size_t i = 0; i < count; i++)
            padded = padded || positions[i] == MODEL_PADDING;
        assert_true(count == 0 || selection_is_padded(a, model.whole) == padded);
        model_release(&model);
    }
}

#define VECTOR(...)                                                                                \
    ((struct selection){1, &(struct selection_axis){sizeof((struct interval[]){__VA_ARGS__}) /     \
                                                        sizeof(struct interval),                   \
                                                    (struct interval[]){__VA_ARGS__}}})

static void test_order_matters_and_seams_do_not(void **state)
{
    const struct shape four = {1, (uint64_t[]){4}};

    (void)state;
    assert_true(selection_is_whole(VECTOR({0, 1}, {3, 3}, {1, 4}), four));
    assert_false(selection_is_whole(VECTOR({2, 4}, {0, 2}), four));
    assert_false(selection_is_whole(VECTOR({0, 5}), four));
    assert_false(selection_equal(VECTOR({0, 2}), VECTOR({0, 2}, {3, 4})));
}

static void test_composing_keeps_the_padding_of_both(void **state)
{
    char text[SELECTION_TEXT_SIZE];
    struct arena arena = {0};
    struct selection moved;
    struct error err;

    (void)state;
    assert_ok(selection_compose(VECTOR({0, 1}, {3, 7}), (struct shape){1, (uint64_t[]){5}},
                                VECTOR({2, 4}, {0, 2}, {5, 6}), &arena, &moved, &err));
    assert_string_equal(selection_text(moved, text), "[4:6+0:1+3:4+5:6]");
    arena_release(&arena);
}

static void test_long_text_is_shortened(void **state)
{
    struct interval many[40];
    char text[SELECTION_TEXT_SIZE];

    (void)state;
    for (size_t i = 0; i < 40; i++)
        many[i] = (struct interval){UINT64_MAX - 1, UINT64_MAX};
    selection_text((struct selection){1, &(struct selection_axis){40, many}}, text);
    assert_string_equal(text + strlen(text) - 5, " ...]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_predicates_equal_the_model),
        cmocka_unit_test(test_order_matters_and_seams_do_not),
        cmocka_unit_test(test_composing_keeps_the_padding_of_both),
        cmocka_unit_test(test_long_text_is_shortened),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
