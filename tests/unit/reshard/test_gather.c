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

    struct gather_spec spec = {model.whole,
                               dtype,
                               flags,
                               to,
                               model_any_selection(&model),
                               model.slices,
                               .source_count = model.slice_count};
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

/* Of element `index` of a dense piece, whose dimensions are `lengths`. */
static uint64_t strided_place(uint64_t index, struct shape lengths, const uint64_t *strides)
{
    uint64_t place = 0;

    for (uint32_t dim = lengths.ndim; dim-- > 0; index /= lengths.dims[dim])
        place += index % lengths.dims[dim] * strides[dim];
    return place;
}

static uint32_t *any_order(struct model *model)
{
    uint32_t *order = model_alloc(model, model->whole.ndim, sizeof *order);

    for (uint32_t i = 0; i < model->whole.ndim; i++) {
        uint32_t other = (uint32_t)check_random_below(&model->random, i + 1);

        order[i] = order[other];
        order[other] = i;
    }
    return order;
}

/* Strides that nest in that order, with `gap` elements after each run. */
static uint64_t *nested_strides(struct model *model, struct shape lengths, const uint32_t *order,
                                uint64_t gap)
{
    uint64_t *strides = model_alloc(model, lengths.ndim, sizeof *strides), next = 1;

    for (uint32_t i = lengths.ndim; i-- > 0; next = next * lengths.dims[order[i]] + gap)
        strides[order[i]] = next;
    return strides;
}

static struct shape lengths_of(struct model *model, struct selection selection)
{
    struct shape shape;
    struct error err;

    assert_ok(selection_shape(selection, &model->arena, &shape, &err));
    return shape;
}

/* Gives a slice permuted, gapped, overlapping or zero strides, or none, and random bytes. Copies
 * its elements to their places in `whole`. */
static const uint64_t *store_strided(struct model *model, struct selection slice, size_t size,
                                     uint8_t *whole, struct bytes *out)
{
    struct shape lengths = lengths_of(model, slice);
    uint64_t kind = check_random_below(&model->random, 5), reach = 1;
    uint64_t *strides = nested_strides(model, lengths, any_order(model), kind == 1);
    size_t count;
    const uint64_t *positions = model_positions(model, slice, &count);

    for (uint32_t dim = 0; dim < lengths.ndim; dim++) {
        if (kind == 2)
            strides[dim] = check_random_below(&model->random, 4);
        reach += count ? (lengths.dims[dim] - 1) * strides[dim] : 0;
    }
    reach = kind == 0 ? count : reach;

    uint8_t *data = model_alloc(model, reach, size);

    for (size_t i = 0; i < reach * size; i++)
        data[i] = (uint8_t)check_random(&model->random);
    for (size_t i = 0; i < count; i++) {
        if (positions[i] != MODEL_PADDING)
            memcpy(whole + positions[i] * size,
                   data + (kind == 0 ? i : strided_place(i, lengths, strides)) * size, size);
    }
    *out = (struct bytes){data, reach * size};
    return kind == 0 ? NULL : strides;
}

static void check_strided(struct model *model, enum dtype dtype, enum dtype to, bool permuted)
{
    const size_t size = dtype_bits(dtype) / 8;
    const uint64_t *strides[MODEL_MOST_SLICES];
    struct store store = {.windows_left = (unsigned long)-1};
    struct gather_spec spec = {model->whole,
                               dtype,
                               0,
                               to,
                               model_any_selection(model),
                               model->slices,
                               model->slice_count,
                               strides,
                               any_order(model)};
    struct shape lengths = lengths_of(model, spec.wanted);
    const struct gather *gather;
    struct error err;
    uint64_t elements;
    size_t count;

    assert_true(shape_elements(model->whole, &elements));
    for (uint32_t dim = 0; !permuted && dim < lengths.ndim; dim++)
        ((uint32_t *)spec.order)[dim] = dim;

    const uint64_t *positions = model_positions(model, spec.wanted, &count);
    const uint64_t *result_strides = nested_strides(model, lengths, spec.order, 0);
    uint8_t *whole = model_alloc(model, elements, size),
            *expected = model_alloc(model, count, size);

    for (size_t i = 0; i < model->slice_count; i++)
        strides[i] = store_strided(model, model->slices[i], size, whole, &store.sources[i]);
    for (size_t i = 0; i < count; i++) {
        if (positions[i] != MODEL_PADDING)
            memcpy(expected + strided_place(i, lengths, result_strides) * size,
                   whole + positions[i] * size, size);
    }
    assert_ok(gather_compile(&spec, &model->arena, &gather, &err));
    check_ranges(model, gather, &store,
                 cast_all(model, (struct bytes){expected, count * size},
                          cast_choose_portable(dtype, 0, to ? to : dtype)));
}

static void test_any_strides_and_any_order_equal_the_model(void **state)
{
    static const enum dtype types[][2] = {{DTYPE_U8},
                                          {DTYPE_BF16},
                                          {DTYPE_F32},
                                          {DTYPE_I64},
                                          {DTYPE_C128},
                                          {DTYPE_F32, DTYPE_BF16},
                                          {DTYPE_F16, DTYPE_F64}};

    (void)state;
    for (uint64_t seed = 0; seed < 2000; seed++) {
        const enum dtype *pair = types[seed % COUNT_OF(types)];
        struct model model;
        struct error err;

        model_init(&model, seed);
        /* Some matrices are several tiles high and wide. */
        if (seed % 50 == 0) {
            static const uint64_t dims[] = {290, 150};

            model.whole = (struct shape){2, dims};
            model.slice_count = 1;
            assert_ok(selection_whole(model.whole, &model.arena, model.slices, &err));
        }
        check_strided(&model, pair[0], pair[1], seed % 3 == 0);
        model_release(&model);
    }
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
        cmocka_unit_test(test_any_strides_and_any_order_equal_the_model),
        cmocka_unit_test(test_narrow_types_are_exact_or_refused),
        cmocka_unit_test(test_four_bit_rows_are_cut_at_even_columns_only),
        cmocka_unit_test(test_a_trillion_rows_cost_no_more_than_two),
        cmocka_unit_test(test_the_earlier_source_wins_and_failures_travel),
        cmocka_unit_test(test_each_allocation_may_fail),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
