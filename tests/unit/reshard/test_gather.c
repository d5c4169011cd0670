#include "reshard/gather.h"

#include "base/checked.h"
#include "base/fault.h"
#include "reshard/cast.h"
#include "tests/unit/check.h"
#include "tests/unit/reshard/model.h"

/* The stored slices, handed out in windows that end at every multiple of `blob`. */
struct store {
    struct bytes sources[MODEL_MOST_SLICES];
    uint64_t blob;
    uint8_t *window; /* A fresh allocation each time, so that ASan sees a read past it. */
    unsigned long windows_left;
    struct interval spans[MODEL_MOST_SLICES]; /* What gather_spans has announced. */
};

static int open_window(void *context, size_t source, uint64_t offset, uint64_t reach,
                       struct bytes *out, struct error *err)
{
    struct store *store = context;
    struct bytes all = store->sources[source];
    size_t size = min_u64(store->blob - offset % store->blob, all.size - offset);

    if (store->windows_left-- == 0)
        return error_set(err, ERROR_DAMAGED, "a bad blob");
    assert_true(reach > 0 && offset + reach <= all.size);
    assert_true(store->spans[source].start <= offset && offset + reach <= store->spans[source].end);
    free(store->window);
    store->window = malloc(size);
    if (!store->window)
        check_fail("out of memory");
    *out = (struct bytes){memcpy(store->window, all.data + offset, size), size};
    return 0;
}

static void note_span(void *context, size_t source, uint64_t start, uint64_t end)
{
    struct interval *span = &((struct store *)context)->spans[source];

    span->start = span->end == 0 ? start : min_u64(span->start, start);
    span->end = max_u64(span->end, end);
}

static int read_range(const struct gather *gather, struct store *store, uint64_t offset,
                      uint8_t *out, size_t size, struct error *err)
{
    int rc;

    memset(store->spans, 0, sizeof store->spans);
    gather_spans(gather, offset, size, note_span, store);
    rc = gather_read(gather, offset, out, size, open_window, store, err);
    free(store->window);
    store->window = NULL;
    return rc;
}

/* Packs elements of any width, low bits first. Padding is filled with `padding` bits. */
static struct bytes pack(struct model *model, struct selection selection, unsigned bits,
                         uint64_t padding)
{
    size_t count;
    const uint64_t *positions = model_positions(model, selection, &count);
    uint8_t *data = model_alloc(model, count * bits / 8 + 1, 1);

    for (size_t i = 0; i < count; i++) {
        uint64_t seed = positions[i];
        uint64_t value = positions[i] == MODEL_PADDING ? padding : check_random(&seed);

        for (size_t bit = 0, at = i * bits; bit < bits; bit++, at++)
            data[at / 8] |= (uint8_t)((value >> bit % 64 & 1) << at % 8);
    }
    return (struct bytes){data, div_ceil_u64(count * bits, 8)};
}

static struct bytes cast_all(struct model *model, struct bytes in, struct cast cast)
{
    size_t count = cast.run ? in.size / cast.in_size : 0;
    uint8_t *out = model_alloc(model, count, cast.out_size);

    if (!cast.run)
        return in;
    cast.run(in.data, out, count);
    return (struct bytes){out, count * cast.out_size};
}

static void check_ranges(struct model *model, const struct gather *gather, struct store *store,
                         struct bytes expected)
{
    enum { GUARD = 0xa5, RANGES = 8 };
    uint8_t *out = model_alloc(model, expected.size + 1, 1);
    struct error err;

    assert_int_equal(gather_size(gather), expected.size);
    for (int i = 0; i < RANGES; i++) {
        uint64_t offset = i == 0 ? 0 : check_random_below(&model->random, expected.size + 1);
        uint64_t size =
            i == 0 ? expected.size : check_random_below(&model->random, expected.size - offset + 1);

        store->blob = 1 + check_random_below(&model->random, i % 2 ? 11 : 600);
        memset(out, GUARD, size + 1);
        assert_ok(read_range(gather, store, offset, out, size, &err));
        assert_memory_equal(out, expected.data + offset, size);
        assert_int_equal(out[size], GUARD);
    }
}

/* Returns false if the cut was refused for falling inside a byte. */
static bool check_case(uint64_t seed, enum dtype dtype, uint32_t flags, enum dtype to)
{
    const unsigned bits = flags & TENSOR_WIDE_BF16 ? 32 : dtype_bits(dtype);
    struct store store = {.windows_left = (unsigned long)-1};
    const struct gather *gather;
    struct model model;
    struct error err;
    bool compiled;

    model_init(&model, seed);

    struct gather_spec spec = {
        model.whole,      dtype, flags, to, model_any_selection(&model), model.slices,
        model.slice_count};
    struct cast cast = cast_choose_portable(dtype, flags, to ? to : dtype);

    for (size_t i = 0; i < model.slice_count; i++)
        store.sources[i] = pack(&model, model.slices[i], bits, UINT64_MAX);
    compiled = gather_compile(&spec, &model.arena, &gather, &err) == 0;
    if (compiled)
        check_ranges(&model, gather, &store,
                     cast_all(&model, pack(&model, spec.wanted, bits, 0), cast));
    else
        assert_true(bits < 8 && err.kind == ERROR_IMPOSSIBLE && strstr(err.message, "a byte"));
    model_release(&model);
    return compiled;
}

static void test_any_range_equals_the_model(void **state)
{
    static const enum dtype types[] = {DTYPE_U8, DTYPE_BF16, DTYPE_F32, DTYPE_I64, DTYPE_C128};

    (void)state;
    for (uint64_t seed = 0; seed < 1000; seed++)
        check_case(seed, types[seed % COUNT_OF(types)], 0, DTYPE_NONE);
}

static void test_casts_survive_ranges_and_windows_inside_elements(void **state)
{
    static const enum dtype types[] = {DTYPE_F64, DTYPE_F32, DTYPE_F16, DTYPE_BF16};

    (void)state;
    for (uint64_t seed = 0; seed < 400; seed++)
        check_case(seed, types[seed % 4], 0, types[seed / 4 % 4]);
    for (uint64_t seed = 0; seed < 100; seed++)
        check_case(seed, DTYPE_BF16, TENSOR_WIDE_BF16, seed % 5 < 4 ? types[seed % 5] : DTYPE_NONE);
}

static void test_narrow_types_are_exact_or_refused(void **state)
{
    unsigned exact = 0;

    (void)state;
    for (uint64_t seed = 0; seed < 1500; seed++)
        exact += check_case(seed, seed % 2 ? DTYPE_F4 : DTYPE_F6_E2M3, 0, DTYPE_NONE);
    assert_in_range(exact, 100, 1400);
}

static struct selection box(struct arena *arena, uint64_t row, uint64_t rows, uint64_t column,
                            uint64_t columns)
{
    const uint64_t offsets[] = {row, column}, lengths[] = {rows, columns};
    struct selection selection;
    struct error err;

    assert_ok(selection_box(offsets, (struct shape){2, lengths}, arena, &selection, &err));
    return selection;
}

static void test_four_bit_rows_are_cut_at_even_columns_only(void **state)
{
    struct arena arena = {0};
    struct selection all = box(&arena, 0, 4, 0, 6);
    struct gather_spec spec = {
        {2, (uint64_t[]){4, 6}}, DTYPE_F4, .sources = &all, .source_count = 1};
    const struct gather *gather;
    struct error err;

    (void)state;
    spec.wanted = box(&arena, 1, 3, 2, 4);
    assert_ok(gather_compile(&spec, &arena, &gather, &err));
    assert_int_equal(gather_size(gather), 6);
    spec.wanted = box(&arena, 0, 4, 1, 2);
    assert_refused(gather_compile(&spec, &arena, &gather, &err), ERROR_IMPOSSIBLE,
                   "multiples of 2");
    arena_release(&arena);
}

static void test_a_trillion_rows_cost_no_more_than_two(void **state)
{
    const uint64_t rows = (uint64_t)1 << 40;
    struct arena arena = {0};
    struct selection halves[] = {box(&arena, 0, rows, 0, 8), box(&arena, 0, rows, 8, 8)};
    struct gather_spec spec = {{2, (uint64_t[]){rows, 16}},
                               DTYPE_F32,
                               .sources = halves,
                               .source_count = 2,
                               .wanted = box(&arena, 0, rows, 10, 4)};
    struct store store = {0};
    const struct gather *gather;
    struct error err;

    (void)state;
    assert_ok(gather_compile(&spec, &arena, &gather, &err));
    assert_true(arena.bytes <= 4096);
    gather_spans(gather, 16, gather_size(gather) - 16, note_span, &store);
    assert_int_equal(store.spans[0].end, 0);
    assert_int_equal(store.spans[1].start, 32 + 8);
    assert_int_equal(store.spans[1].end, 32 * rows - 8);
    arena_release(&arena);
}

static void test_the_earlier_source_wins_and_failures_travel(void **state)
{
    struct arena arena = {0};
    struct selection sources[] = {box(&arena, 0, 1, 2, 2), box(&arena, 0, 1, 0, 3)};
    struct gather_spec spec = {{2, (uint64_t[]){1, 5}},
                               DTYPE_U8,
                               .sources = sources,
                               .source_count = 2,
                               .wanted = box(&arena, 0, 1, 0, 4)};
    struct store store = {{{(const uint8_t *)"CD", 2}, {(const uint8_t *)"abc", 3}}, .blob = 8};
    const struct gather *gather;
    struct error err;
    uint8_t out[4];

    (void)state;
    assert_ok(gather_compile(&spec, &arena, &gather, &err));
    store.windows_left = 2;
    assert_ok(read_range(gather, &store, 0, out, sizeof out, &err));
    assert_memory_equal(out, "abCD", sizeof out);
    store.windows_left = 1;
    assert_refused(read_range(gather, &store, 0, out, sizeof out, &err), ERROR_DAMAGED, "bad blob");
    spec.wanted = box(&arena, 0, 1, 0, 5);
    assert_refused(gather_compile(&spec, &arena, &gather, &err), ERROR_CONFLICT, "no stored slice");
    arena_release(&arena);
}

static void test_each_allocation_may_fail(void **state)
{
    unsigned failures = 0;

    (void)state;
    for (uint64_t seed = 0; seed < 20; seed++) {
        struct model model;
        bool faulted = true;

        model_init(&model, seed);
        for (unsigned long nth = 1; faulted; nth++) {
            struct gather_spec spec = {model.whole, DTYPE_F32, .wanted = model.slices[0],
                                       .sources = model.slices, .source_count = model.slice_count};
            struct arena arena = {0};
            const struct gather *gather;
            struct error err = {0};
            int rc;

            fault_arm(FAULT_ALLOC, nth, false);
            rc = gather_compile(&spec, &arena, &gather, &err);
            faulted = fault_disarm();
            assert_int_equal(rc, faulted ? -1 : 0);
            assert_int_equal(err.kind, faulted ? ERROR_NO_MEMORY : ERROR_NONE);
            failures += faulted;
            arena_release(&arena);
        }
        model_release(&model);
    }
    assert_true(failures > 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_range_equals_the_model),
        cmocka_unit_test(test_casts_survive_ranges_and_windows_inside_elements),
        cmocka_unit_test(test_narrow_types_are_exact_or_refused),
        cmocka_unit_test(test_four_bit_rows_are_cut_at_even_columns_only),
        cmocka_unit_test(test_a_trillion_rows_cost_no_more_than_two),
        cmocka_unit_test(test_the_earlier_source_wins_and_failures_travel),
        cmocka_unit_test(test_each_allocation_may_fail),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
