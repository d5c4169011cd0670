/* Random expressions, each built beside a plain array that is worked out element by element. */
#include <assert.h>

#include "base/checked.h"
#include "base/fault.h"
#include "reshard/cast.h"
#include "reshard/program.h"
#include "tests/unit/check.h"

enum { SEEDS = 3000, DEPTH = 4, MOST_DIMS = 4, LONGEST = 6 };

/* Every array is F32 until it is cast, and BF16 after. */
struct array {
    uint32_t ndim;
    uint64_t dims[MOST_DIMS];
    enum dtype dtype;
    uint8_t *data;
};

struct pair {
    const struct expr *expr; /* NULL once an allocation has failed. */
    struct array array;
};

/* A leaf is stored whole, or as two slices of rows. */
struct test_leaf {
    struct array array;
    struct tensor tensor;
    uint64_t id, first_rows;
    bool split;
    uint8_t *announced; /* For each byte, whether program_spans named it. */
};

struct maker {
    uint64_t random;
    uint64_t values; /* Counts the elements made, so that no two are equal. */
    struct arena *arena;
    void *blocks[4096]; /* The arrays, which take no part in fault injection. */
    size_t block_count;
    struct error err;
};

static void *take(struct maker *m, size_t size)
{
    void *block = calloc(1, size + 1);

    if (!block || m->block_count == COUNT_OF(m->blocks))
        check_fail("out of room");
    return m->blocks[m->block_count++] = block;
}

static void maker_release(struct maker *m)
{
    while (m->block_count > 0)
        free(m->blocks[--m->block_count]);
    arena_release(m->arena);
}

static uint64_t below(struct maker *m, uint64_t bound)
{
    return check_random_below(&m->random, bound);
}

static size_t width(const struct array *array)
{
    return array->dtype == DTYPE_F32 ? 4 : 2;
}

static size_t count_from(const struct array *array, uint32_t dim)
{
    size_t count = 1;

    for (; dim < array->ndim; dim++)
        count *= array->dims[dim];
    return count;
}

static size_t size_of(const struct array *array)
{
    return count_from(array, 0) * width(array);
}

static struct shape shape_of(const struct array *array)
{
    return (struct shape){array->ndim, array->dims};
}

static struct pair make_leaf(struct maker *m, struct array like)
{
    struct test_leaf *leaf = take(m, sizeof *leaf);
    struct pair made = {.array = like};

    made.array.data = take(m, size_of(&like));
    for (size_t i = 0; i < count_from(&like, 0); i++) {
        uint32_t bits = (uint32_t)(0x3000 + ++m->values % 0x4000) << 16 | (uint32_t)below(m, 65536);

        memcpy(made.array.data + i * width(&like), (uint8_t *)&bits + 4 - width(&like),
               width(&like));
    }
    *leaf = (struct test_leaf){.array = made.array, .id = m->block_count};
    leaf->tensor = (struct tensor){"t", shape_of(&leaf->array), size_of(&like), like.dtype, 0};
    leaf->split = like.ndim > 0 && like.dims[0] > 1 && below(m, 2);
    leaf->first_rows = leaf->split ? 1 + below(m, like.dims[0] - 1) : 0;
    leaf->announced = take(m, size_of(&like));
    made.expr = below(m, 6) ? expr_stored(&leaf->tensor, leaf, m->arena, &m->err)
                            : expr_constant(like.dtype, shape_of(&like), made.array.data, m->arena,
                                            &m->err);
    return made;
}

static struct pair make(struct maker *m, struct array like, unsigned depth);

static struct pair make_cast(struct maker *m, struct array like, unsigned depth)
{
    struct array wide = like;
    struct pair in;

    wide.dtype = DTYPE_F32;
    in = make(m, wide, depth);
    like.data = take(m, size_of(&like));
    cast_choose_portable(DTYPE_F32, 0, DTYPE_BF16)
        .run(in.array.data, like.data, count_from(&like, 0));
    return (struct pair){expr_cast(in.expr, DTYPE_BF16, m->arena, &m->err), like};
}

/* Indices come in any order, repeat, and reach past the end. */
static struct pair make_select(struct maker *m, struct array like, unsigned depth)
{
    struct interval intervals[MOST_DIMS][LONGEST];
    struct selection_axis axes[MOST_DIMS];
    uint64_t picked[MOST_DIMS][LONGEST] = {0}, position[MOST_DIMS] = {0};
    struct array from = like;
    struct pair in;

    for (uint32_t dim = 0; dim < like.ndim; dim++) {
        size_t count = 0;

        from.dims[dim] = below(m, LONGEST + 1);
        for (uint64_t i = 0; i < like.dims[dim]; i++) {
            uint64_t anywhere = below(m, from.dims[dim] + 1);

            picked[dim][i] = i > 0 && below(m, 3) ? picked[dim][i - 1] + 1 : anywhere;
            count = selection_append(intervals[dim], count,
                                     (struct interval){picked[dim][i], picked[dim][i] + 1});
        }
        axes[dim] = (struct selection_axis){count, intervals[dim]};
    }
    in = make(m, from, depth);
    like.data = take(m, size_of(&like));
    for (size_t i = 0; i < count_from(&like, 0); i++) {
        size_t source = 0;
        bool padding = false;

        for (uint32_t dim = 0; dim < like.ndim; dim++) {
            uint64_t index = picked[dim][position[dim]];

            padding |= index >= from.dims[dim];
            source += index * count_from(&from, dim + 1);
        }
        if (!padding)
            memcpy(like.data + i * width(&like), in.array.data + source * width(&like),
                   width(&like));
        for (uint32_t dim = like.ndim; dim > 0 && ++position[dim - 1] == like.dims[dim - 1]; dim--)
            position[dim - 1] = 0;
    }
    return (struct pair){
        expr_select(in.expr, (struct selection){like.ndim, axes}, m->arena, &m->err), like};
}

static struct pair make_concat(struct maker *m, struct array like, unsigned depth)
{
    uint32_t axis = (uint32_t)below(m, like.ndim);
    size_t count = 1 + below(m, 3), inner = count_from(&like, axis + 1) * width(&like);
    const struct expr *inputs[3];
    uint64_t start = 0;

    like.data = take(m, size_of(&like));
    for (size_t i = 0; i < count; i++) {
        uint64_t left = like.dims[axis] - start;
        struct array own = like;
        struct pair in;

        own.dims[axis] = i + 1 < count ? below(m, left + 1) : left;
        in = make(m, own, depth);
        inputs[i] = in.expr;
        for (size_t byte = 0, run = own.dims[axis] * inner; run > 0 && byte < size_of(&own);
             byte++) {
            like.data[(byte / run * like.dims[axis] + start) * inner + byte % run] =
                in.array.data[byte];
        }
        start += own.dims[axis];
    }
    return (struct pair){expr_concat(inputs, count, axis, m->arena, &m->err), like};
}

static struct pair make_reshape(struct maker *m, struct array like, unsigned depth)
{
    struct array from = {.dtype = like.dtype};
    struct pair in;

    for (uint32_t dim = 0; dim < like.ndim; dim++) {
        if (from.ndim + like.ndim - dim < MOST_DIMS && below(m, 2))
            from.dims[from.ndim++] = 1;
        if (like.dims[dim] != 1)
            from.dims[from.ndim++] = like.dims[dim];
    }
    in = make(m, from, depth);
    like.data = in.array.data;
    return (struct pair){expr_reshape(in.expr, shape_of(&like), m->arena, &m->err), like};
}

/* Where element `i` of `like` lies in an array that has `length` indices along the axis, if its own
 * index there becomes `index`. */
static size_t moved_to(const struct array *like, size_t i, uint32_t axis, size_t length,
                       size_t index)
{
    size_t inner = count_from(like, axis + 1);

    assert(inner > 0 && like->dims[axis] > 0);
    return (i / inner / like->dims[axis] * length + index) * inner + i % inner;
}

static size_t index_along(const struct array *like, size_t i, uint32_t axis)
{
    size_t inner = count_from(like, axis + 1);

    assert(inner > 0 && like->dims[axis] > 0);
    return i / inner % like->dims[axis];
}

static uint64_t choose_groups(struct maker *m, uint64_t length)
{
    uint64_t groups = 1 + below(m, LONGEST);

    return length % groups == 0 ? groups : length;
}

static struct pair make_interleave(struct maker *m, struct array like, unsigned depth)
{
    uint32_t axis = (uint32_t)below(m, like.ndim);
    uint64_t groups = choose_groups(m, like.dims[axis]), size = like.dims[axis] / groups;
    uint64_t first = size > 1 ? 1 + below(m, size - 1) : size, runs[] = {first, size - first};
    struct pair in[2];

    for (size_t i = 0; i < 2; i++) {
        struct array own = like;

        own.dims[axis] = groups * runs[i];
        in[i] = make(m, own, depth);
    }
    like.data = take(m, size_of(&like));
    for (size_t i = 0; size > 0 && i < count_from(&like, 0); i++) {
        size_t index = index_along(&like, i, axis);
        size_t which = index % size >= first;
        size_t from = moved_to(&like, i, axis, groups * runs[which],
                               index / size * runs[which] + index % size - which * first);

        memcpy(like.data + i * width(&like), in[which].array.data + from * width(&like),
               width(&like));
    }
    return (struct pair){expr_interleave((const struct expr *[]){in[0].expr, in[1].expr}, 2, axis,
                                         groups, m->arena, &m->err),
                         like};
}

static struct pair make_stride(struct maker *m, struct array like, unsigned depth)
{
    uint32_t axis = (uint32_t)below(m, like.ndim);
    uint64_t groups = choose_groups(m, like.dims[axis]), run = like.dims[axis] / groups;
    uint64_t start = below(m, 2), period = start + run + below(m, 2);
    struct array from = like;
    struct pair in;

    from.dims[axis] = groups * period;
    if (from.dims[axis] > LONGEST)
        return make_leaf(m, like);
    in = make(m, from, depth);
    like.data = take(m, size_of(&like));
    for (size_t i = 0; run > 0 && i < count_from(&like, 0); i++) {
        size_t index = index_along(&like, i, axis);
        size_t at =
            moved_to(&like, i, axis, from.dims[axis], index / run * period + start + index % run);

        memcpy(like.data + i * width(&like), in.array.data + at * width(&like), width(&like));
    }
    return (struct pair){expr_stride(in.expr, axis, groups, (struct interval){start, start + run},
                                     m->arena, &m->err),
                         like};
}

static struct pair make_transpose(struct maker *m, struct array like, unsigned depth)
{
    const uint64_t rows = like.dims[like.ndim - 2], columns = like.dims[like.ndim - 1];
    struct array from = like;
    struct pair in;

    from.dims[like.ndim - 2] = columns;
    from.dims[like.ndim - 1] = rows;
    in = make(m, from, depth);
    like.data = take(m, size_of(&like));
    for (size_t i = 0; i < count_from(&like, 0); i++) {
        size_t at = i - i % (rows * columns) + i % columns * rows + i / columns % rows;

        memcpy(like.data + i * width(&like), in.array.data + at * width(&like), width(&like));
    }
    return (struct pair){expr_transpose(in.expr, m->arena, &m->err), like};
}

/* A random expression with the shape and dtype of `like`. */
static struct pair make(struct maker *m, struct array like, unsigned depth)
{
    uint64_t choice = depth == 0 ? 0 : below(m, 12);

    if (choice == 0)
        return make_leaf(m, like);
    if (choice == 1)
        return make_reshape(m, like, depth - 1);
    if (choice == 2 && like.dtype == DTYPE_BF16)
        return make_cast(m, like, depth - 1);
    if (choice == 8 && like.ndim > 0)
        return make_interleave(m, like, depth - 1);
    if (choice == 9 && like.ndim > 0)
        return make_stride(m, like, depth - 1);
    if (choice > 9 && like.ndim > 1)
        return make_transpose(m, like, depth - 1);
    return choice < 5 && like.ndim > 0 ? make_concat(m, like, depth - 1)
                                       : make_select(m, like, depth - 1);
}

static struct pair make_any(struct maker *m)
{
    struct array like = {.ndim = (uint32_t)below(m, MOST_DIMS)};

    like.dtype = below(m, 2) ? DTYPE_F32 : DTYPE_BF16;
    for (uint32_t dim = 0; dim < like.ndim; dim++)
        like.dims[dim] = below(m, 20) ? 1 + below(m, LONGEST) : 0;
    return make(m, like, DEPTH);
}

static int list_slices(const void *handle, struct arena *arena, struct program_storage *out,
                       struct error *err)
{
    const struct test_leaf *leaf = handle;
    struct selection *two = arena_alloc(arena, 2, sizeof *two, err);
    struct array rows = leaf->array;
    uint64_t offsets[MOST_DIMS] = {0};

    out->slices = two;
    out->count = leaf->split ? 2 : 0;
    for (size_t i = 0; two && i < out->count; i++) {
        offsets[0] = i * leaf->first_rows;
        rows.dims[0] = i == 0 ? leaf->first_rows : leaf->array.dims[0] - leaf->first_rows;
        if (selection_box(offsets, shape_of(&rows), arena, &two[i], err) < 0)
            return -1;
    }
    return two ? 0 : -1;
}

static size_t slice_start(struct program_source source)
{
    const struct test_leaf *leaf = source.leaf;

    return source.slice * leaf->first_rows * count_from(&leaf->array, 1) * width(&leaf->array);
}

static void announce(void *context, struct program_source source, uint64_t start, uint64_t end)
{
    const struct test_leaf *leaf = source.leaf;

    (void)context;
    assert_true(slice_start(source) + end <= leaf->tensor.bytes);
    memset(leaf->announced + slice_start(source) + start, 1, end - start);
}

/* Gives a few bytes at a time, which may end inside an element. */
static int open_window(void *context, struct program_source source, uint64_t offset, uint64_t reach,
                       struct bytes *out, struct error *err)
{
    const struct test_leaf *leaf = source.leaf;
    size_t at = slice_start(source) + offset;

    (void)err;
    assert_true(at < leaf->tensor.bytes && leaf->announced[at]);
    *out = (struct bytes){leaf->array.data + at,
                          min_u64(min_u64(reach, leaf->tensor.bytes - at), 1 + below(context, 9))};
    return 0;
}

static void test_every_range_has_the_elements_of_the_plain_array(void **state)
{
    size_t joined = 0;

    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct maker m = {.random = seed, .arena = &(struct arena){0}};
        struct pair made = make_any(&m);
        size_t size = size_of(&made.array);
        uint8_t *out = take(&m, size);
        const struct program *program;
        struct error err;

        if (!made.expr)
            check_fail("seed %lu: %s", seed, m.err.message);
        assert_true(shape_equal(made.expr->type.shape, shape_of(&made.array)));
        assert_int_equal(made.expr->type.dtype, made.array.dtype);
        assert_int_equal(made.expr->type.bytes, size);
        assert_ok(program_compile(made.expr, list_slices, m.arena, &program, &err));
        for (int i = 0; i < 4; i++) {
            size_t start = i < 3 ? below(&m, size + 1) : 0;
            size_t length = i < 3 ? below(&m, size - start + 1) : size;

            memset(out, 0xee, size);
            program_spans(program, start, length, announce, NULL);
            assert_ok(program_read(program, start, out, length, open_window, &m, &err));
            if (memcmp(out, made.array.data + start, length) != 0)
                check_fail("seed %lu: bytes %zu to %zu are wrong", seed, start, start + length);
        }
        joined += expr_part_count(made.expr) > 2;
        maker_release(&m);
    }
    assert_true(joined > SEEDS / 10);
}

static void hash_leaf(const void *leaf, struct hasher *hasher)
{
    hasher_add_u64(hasher, ((const struct test_leaf *)leaf)->id);
}

static struct digest hash_of(const struct expr *expr)
{
    struct hasher hasher;

    assert_non_null(expr);
    hasher_init(&hasher);
    expr_hash(expr, hash_leaf, &hasher);
    return hasher_finish(&hasher);
}

/* The same four leaves, in the same order, give other bytes in each of these. */
static void test_the_hash_tells_how_parts_are_joined(void **state)
{
    static const uint64_t dims[] = {2, 2};
    static const struct tensor tensor = {"t", {2, dims}, 16, DTYPE_F32, 0};
    struct test_leaf leaves[4] = {{.id = 0}, {.id = 1}, {.id = 2}, {.id = 3}};
    const struct expr *parts[4], *zeros;
    struct digest hashes[6];
    struct arena arena = {0};
    struct error err;

    (void)state;
    for (size_t i = 0; i < 4; i++)
        parts[i] = expr_stored(&tensor, &leaves[i], &arena, &err);
    zeros = expr_constant(DTYPE_F32, tensor.shape, NULL, &arena, &err);
    for (uint32_t axis = 0; axis < 2; axis++) {
        const struct expr *halves[] = {expr_concat(parts, 2, axis, &arena, &err),
                                       expr_concat(parts + 2, 2, axis, &arena, &err)};
        const struct expr *padded[] = {axis ? zeros : parts[0], axis ? parts[0] : zeros};

        hashes[axis] = hash_of(expr_concat(parts, 4, axis, &arena, &err));
        hashes[2 + axis] = hash_of(expr_concat(halves, 2, 1 - axis, &arena, &err));
        hashes[4 + axis] = hash_of(expr_concat(padded, 2, 0, &arena, &err));
    }
    for (size_t i = 0; i < COUNT_OF(hashes); i++) {
        for (size_t j = 0; j < i; j++)
            assert_false(digest_equal(&hashes[i], &hashes[j]));
    }
    arena_release(&arena);
}

static void test_the_hash_tells_how_elements_move(void **state)
{
    static const uint64_t dims[] = {4, 4};
    static const struct tensor tensor = {"t", {2, dims}, 64, DTYPE_F32, 0};
    struct test_leaf leaf = {.id = 0};
    struct arena arena = {0};
    struct error err;
    const struct expr *t = expr_stored(&tensor, &leaf, &arena, &err);
    const struct expr *pair[] = {t, t}, *turned[] = {t, expr_transpose(t, &arena, &err)};
    const struct digest hashes[] = {
        hash_of(t),
        hash_of(turned[1]),
        hash_of(expr_concat(pair, 2, 0, &arena, &err)),
        hash_of(expr_concat(turned, 2, 0, &arena, &err)),
        hash_of(expr_interleave(pair, 2, 0, 2, &arena, &err)),
        hash_of(expr_interleave(pair, 2, 0, 4, &arena, &err)),
        hash_of(expr_stride(t, 0, 2, (struct interval){0, 1}, &arena, &err)),
        hash_of(expr_stride(t, 0, 2, (struct interval){1, 2}, &arena, &err)),
        hash_of(expr_stride(t, 1, 2, (struct interval){0, 1}, &arena, &err)),
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(hashes); i++) {
        for (size_t j = 0; j < i; j++)
            assert_false(digest_equal(&hashes[i], &hashes[j]));
    }
    arena_release(&arena);
}

static int outcome(const struct expr *expr)
{
    return expr ? 0 : -1;
}

static void test_what_no_gather_could_read_is_refused(void **state)
{
    static const uint64_t dims[] = {2, 3}, turned[] = {3, 2}, origin[] = {0, 0}, one[] = {1, 1};
    static const struct tensor wide = {"w", {2, dims}, 24, DTYPE_F32, 0};
    static const struct tensor packed = {"p", {2, dims}, 3, DTYPE_F4, 0};
    struct arena arena = {0};
    struct selection corner;
    struct error err;
    const struct expr *w = expr_stored(&wide, NULL, &arena, &err);
    const struct expr *p = expr_stored(&packed, NULL, &arena, &err);
    const struct expr *narrow = expr_cast(w, DTYPE_BF16, &arena, &err);
    const struct expr *mixed[] = {w, narrow}, *nibbles[] = {p, p};

    (void)state;
    assert_ok(selection_box(origin, (struct shape){2, one}, &arena, &corner, &err));
    assert_refused(outcome(expr_cast(narrow, DTYPE_F16, &arena, &err)), ERROR_IMPOSSIBLE, "twice");
    assert_refused(outcome(expr_reshape(w, (struct shape){2, turned}, &arena, &err)),
                   ERROR_IMPOSSIBLE, "length 1");
    assert_refused(outcome(expr_concat(mixed, 2, 0, &arena, &err)), ERROR_IMPOSSIBLE, "differ");
    assert_refused(outcome(expr_concat(nibbles, 2, 1, &arena, &err)), ERROR_IMPOSSIBLE, "a byte");
    assert_refused(outcome(expr_select(p, corner, &arena, &err)), ERROR_IMPOSSIBLE, "a byte");
    arena_release(&arena);
}

static void test_each_failed_allocation_is_reported(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 200; seed++) {
        bool faulted = true;

        for (unsigned nth = 1; faulted; nth++) {
            struct maker m = {.random = seed, .arena = &(struct arena){0}};
            const struct expr *expr;

            fault_arm(FAULT_ALLOC, nth, true);
            expr = make_any(&m).expr;
            faulted = fault_disarm();
            assert_true(faulted || nth > 1);
            assert_int_equal(expr == NULL, faulted);
            maker_release(&m);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_range_has_the_elements_of_the_plain_array),
        cmocka_unit_test(test_the_hash_tells_how_parts_are_joined),
        cmocka_unit_test(test_the_hash_tells_how_elements_move),
        cmocka_unit_test(test_what_no_gather_could_read_is_refused),
        cmocka_unit_test(test_each_failed_allocation_is_reported),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
