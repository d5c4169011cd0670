#include "base/fault.h"
#include "base/mem.h"
#include "codecs/codec.h"
#include "codecs/workspace.h"
#include "tests/unit/check.h"

enum { BLOCK = FORMAT_BLOCK_SIZE };

/* How a tensor differs from its base. */
enum change { SAME, FEW, SMALL, UNRELATED, NOISE, CHANGE_COUNT };

struct pair {
    size_t size;
    uint8_t *plain, *base;
};

/* Exactly `size` bytes, so that the sanitizer sees a step past them. */
static uint8_t *copy_of(const uint8_t *bytes, size_t size)
{
    uint8_t *copy = malloc(size ? size : 1);

    assert_non_null(copy);
    if (bytes)
        memcpy(copy, bytes, size);
    return copy;
}

/* Random bits under a top byte that is skewed as exponents are. */
static uint64_t weight(uint64_t *seed, size_t width)
{
    uint64_t bits = check_random(seed);
    uint64_t top = (bits & 0x80) | (uint64_t)(0x3e - __builtin_ctzll(bits >> 8 | 1 << 20));

    return top << 8 * (width - 1) | (check_random(seed) >> 8 >> 8 * (8 - width));
}

static struct pair make_pair(size_t width, size_t size, enum change change, uint64_t seed)
{
    struct pair pair = {size, copy_of(NULL, size), copy_of(NULL, size)};

    for (size_t at = 0; at < size; at += width) {
        uint64_t base = weight(&seed, width), plain = base, dice = check_random(&seed);
        size_t length = size - at < width ? size - at : width;

        if (change == NOISE || (change != SAME && dice % 1000 == 0))
            plain = check_random(&seed);
        else if (change == UNRELATED)
            plain = weight(&seed, width);
        else if (change == SMALL || (change == FEW && dice % 128 == 1))
            plain += (dice >> 32) % 5 - 2;
        memcpy(pair.base + at, &base, length);
        memcpy(pair.plain + at, &plain, length);
    }
    return pair;
}

static void release_pair(struct pair *pair)
{
    free(pair->plain);
    free(pair->base);
}

static struct codec *new_codec(bool portable)
{
    struct codec *codec;
    struct error err;

    assert_ok(codec_new(&codec, &err));
    if (portable)
        codec->streams.kernels = &kernels_portable;
    return codec;
}

/* Both sets of kernels must write the same object and read it back. Returns its size. */
static size_t round_trip(enum codec_kind kind, enum dtype dtype, struct bytes plain,
                         const struct bytes *bases)
{
    struct buffer objects[2] = {0};
    struct error err;
    size_t size;

    for (int portable = 0; portable < 2; portable++) {
        struct codec *encoder = new_codec(portable), *decoder = new_codec(portable);
        struct buffer *object = &objects[portable];
        uint8_t *out = copy_of(NULL, plain.size), *exact;

        assert_ok(buffer_append_text(object, "replaced", &err));
        assert_ok(codec_encode(encoder, kind, dtype, plain, bases, object, &err));
        exact = copy_of(object->data, object->size);
        memset(out, 0xa5, plain.size);
        assert_ok(codec_decode(decoder, (struct bytes){exact, object->size}, bases, out, plain.size,
                               &err));
        assert_true(memcmp(out, plain.data, plain.size) == 0);
        if (kind == CODEC_DIFFERENCE) {
            memcpy(out, bases[0].data, plain.size);
            assert_ok(codec_decode(decoder, (struct bytes){exact, object->size},
                                   (struct bytes[2]){{out, plain.size}}, out, plain.size, &err));
            assert_true(memcmp(out, plain.data, plain.size) == 0);
        }
        free(exact);
        free(out);
        codec_free(encoder);
        codec_free(decoder);
    }
    size = objects[0].size;
    assert_int_equal(objects[1].size, size);
    assert_true(memcmp(objects[0].data, objects[1].data, size) == 0);
    assert_true(size <= plain.size + 8 + 5 * ((plain.size + BLOCK - 1) / BLOCK));
    buffer_release(&objects[0]);
    buffer_release(&objects[1]);
    return size;
}

static size_t pair_round_trip(enum codec_kind kind, enum dtype dtype, size_t size,
                              enum change change)
{
    struct pair pair = make_pair(format_element(dtype).width, size, change, size + dtype);
    size_t encoded = round_trip(kind, dtype, (struct bytes){pair.plain, size},
                                (struct bytes[2]){{pair.base, size}});

    release_pair(&pair);
    return encoded;
}

static void test_every_dtype_and_length_survives(void **state)
{
    static const size_t sizes[] = {0, 1, 2, 3, 7, 8, 63, 129, 1000, 2050, 4099, 8200, 20001};

    (void)state;
    for (enum dtype dtype = DTYPE_NONE; dtype < DTYPE_COUNT; dtype++) {
        for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
            for (enum change change = SAME; change < CHANGE_COUNT; change++)
                pair_round_trip(CODEC_DIFFERENCE, dtype, sizes[i], change);
            pair_round_trip(CODEC_PLANES, dtype, sizes[i], SAME);
        }
    }
}

static void test_each_change_gets_a_fitting_method(void **state)
{
    static const enum dtype dtypes[] = {DTYPE_F8_E4M3, DTYPE_BF16, DTYPE_F16, DTYPE_F32,
                                        DTYPE_F64,     DTYPE_I32,  DTYPE_I64};

    (void)state;
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
        size_t size = 2 * BLOCK + 4001, count = size / format_element(dtypes[i]).width;
        size_t alone = pair_round_trip(CODEC_PLANES, dtypes[i], size, UNRELATED);

        assert_in_range(alone, size - count, size - count / 2);
        assert_in_range(pair_round_trip(CODEC_DIFFERENCE, dtypes[i], size, SAME), 23, 24);
        assert_in_range(pair_round_trip(CODEC_DIFFERENCE, dtypes[i], size, FEW), 99, count / 25);
        assert_in_range(pair_round_trip(CODEC_DIFFERENCE, dtypes[i], size, SMALL), 99,
                        count * 3 / 5);
        assert_true(pair_round_trip(CODEC_DIFFERENCE, dtypes[i], size, UNRELATED) <= alone);
        assert_int_equal(pair_round_trip(CODEC_DIFFERENCE, dtypes[i], size, NOISE), size + 23);
    }
}

/* NaNs, both zeros and subnormals, each as a value and as a base, at every distance that escapes.
 */
static void test_every_bit_pattern_survives(void **state)
{
    static const uint16_t steps[] = {1, 127, 128, 0xff80, 0xff81, 0x7fff, 0x8000, 0xffff};
    static uint16_t plain[1 << 16], base[1 << 16];
    const struct bytes bases[2] = {{(uint8_t *)base, sizeof base}};
    const struct bytes bytes = {(uint8_t *)plain, sizeof plain};

    (void)state;
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        for (size_t bits = 0; bits < 1 << 16; bits++) {
            plain[bits] = (uint16_t)bits;
            base[bits] = (uint16_t)(bits - steps[i]);
        }
        assert_true(round_trip(CODEC_DIFFERENCE, DTYPE_BF16, bytes, bases) < 200);
        assert_true(round_trip(CODEC_DIFFERENCE, DTYPE_F16, bytes, bases) < 200);
        round_trip(CODEC_DIFFERENCE, DTYPE_F32, bytes, bases);
    }
    round_trip(CODEC_PLANES, DTYPE_BF16, bytes, NULL);
    round_trip(CODEC_PLANES, DTYPE_F32, bytes, NULL);
}

static void test_gaps_of_every_length_survive(void **state)
{
    static uint8_t plain[BLOCK], base[BLOCK];

    (void)state;
    for (size_t at = 0, gap = 0; at < BLOCK; at += ++gap)
        plain[at] = 1;
    plain[BLOCK - 1] = 1;
    assert_true(round_trip(CODEC_DIFFERENCE, DTYPE_U8, (struct bytes){plain, BLOCK},
                           (struct bytes[2]){{base, BLOCK}}) < 2000);
}

static void test_a_cast_takes_no_room_wherever_its_master_is_cut(void **state)
{
    enum { COUNT = BLOCK / 2 + 1000 };
    static const size_t cuts[] = {
        0, 1, 6, 4003, 2 * (size_t)BLOCK, 2 * BLOCK + 2, 4 * (size_t)COUNT};
    static uint32_t master[COUNT];
    static uint16_t copy[COUNT];
    const struct bytes plain = {(uint8_t *)copy, sizeof copy};
    const struct bytes whole[2] = {{(uint8_t *)master, sizeof master}};
    uint64_t seed = 1;

    (void)state;
    for (size_t i = 0; i < COUNT; i++) {
        uint32_t bits = (uint32_t)weight(&seed, 4), dropped = i % 9 ? bits & 0xffff : 0x8000;

        master[i] = (bits & 0xffff0000) | dropped;
        copy[i] = (uint16_t)((bits >> 16) + (dropped + (bits >> 16 & 1) > 0x8000));
    }
    for (size_t i = 0; i < sizeof cuts / sizeof *cuts; i++) {
        size_t rest = sizeof master - cuts[i];
        uint8_t *first = copy_of(whole->data, cuts[i]),
                *last = copy_of(whole->data + cuts[i], rest);

        assert_int_equal(round_trip(CODEC_CAST, DTYPE_BF16, plain,
                                    (struct bytes[2]){{first, cuts[i]}, {last, rest}}),
                         18);
        free(first);
        free(last);
    }

    master[COUNT - 1] = 0xffc12345;
    copy[COUNT - 1] = 0xffc1;
    assert_in_range(round_trip(CODEC_CAST, DTYPE_BF16, plain, whole), 19, 60);
    round_trip(CODEC_CAST, DTYPE_BF16, (struct bytes){plain.data, 101},
               (struct bytes[2]){{whole->data, 202}});

    for (size_t i = 0; i < COUNT; i++)
        copy[i] = (uint16_t)(master[i] >> 16);
    assert_true(round_trip(CODEC_CAST, DTYPE_BF16, plain, whole) < COUNT / 5);
}

static void test_bases_that_do_not_fit_are_refused(void **state)
{
    struct codec *codec = new_codec(false);
    struct pair pair = make_pair(2, 4000, SMALL, 1), other = make_pair(2, 4000, SMALL, 2);
    const struct bytes plain = {pair.plain, 4000}, half = {pair.plain, 2000};
    const struct bytes bases[2] = {{pair.base, 4000}}, shorter[2] = {{pair.base, 3998}};
    struct buffer object = {0};
    struct bytes encoded;
    struct error err;

    (void)state;
    assert_refused(codec_encode(codec, CODEC_RAW, DTYPE_BF16, plain, bases, &object, &err),
                   ERROR_BAD_REQUEST, "cannot take");
    assert_refused(codec_encode(codec, CODEC_DIFFERENCE, DTYPE_BF16, half, bases, &object, &err),
                   ERROR_BAD_REQUEST, "cannot take");
    assert_refused(codec_encode(codec, CODEC_CAST, DTYPE_BF16, plain, bases, &object, &err),
                   ERROR_BAD_REQUEST, "cannot take");
    assert_refused(codec_encode(codec, CODEC_CAST, DTYPE_F16, half, bases, &object, &err),
                   ERROR_BAD_REQUEST, "cannot take");
    assert_ok(codec_encode(codec, CODEC_DIFFERENCE, DTYPE_BF16, plain, bases, &object, &err));
    encoded = (struct bytes){object.data, object.size};
    assert_refused(codec_decode(codec, encoded, shorter, other.plain, 3998, &err), ERROR_DAMAGED,
                   "does not fit");
    assert_refused(codec_decode(codec, encoded, shorter, other.plain, 4000, &err), ERROR_DAMAGED,
                   "does not fit");
    assert_refused(codec_decode(codec, encoded, NULL, other.plain, 4000, &err), ERROR_DAMAGED,
                   "does not fit");
    assert_refused(codec_decode(codec, encoded, (struct bytes[2]){{other.base, 4000}}, other.plain,
                                4000, &err),
                   ERROR_DAMAGED, "does not fit its base");
    buffer_release(&object);
    release_pair(&pair);
    release_pair(&other);
    codec_free(codec);
}

/* A changed byte may decode, since there is no checksum, but the two sets of kernels must agree. */
static void check_damage(enum dtype dtype, enum change change)
{
    enum { SIZE = 2401 };
    struct codec *codecs[2] = {new_codec(false), new_codec(true)};
    struct pair pair = make_pair(format_element(dtype).width, SIZE, change, 3);
    const struct bytes bases[2] = {{pair.base, SIZE}};
    uint8_t *outs[2] = {copy_of(NULL, SIZE), copy_of(NULL, SIZE)};
    struct buffer object = {0};
    struct error err;

    assert_ok(codec_encode(codecs[0], CODEC_DIFFERENCE, dtype, (struct bytes){pair.plain, SIZE},
                           bases, &object, &err));
    assert_refused(codec_decode(codecs[0], (struct bytes){object.data, object.size + 1}, bases,
                                outs[0], SIZE, &err),
                   ERROR_DAMAGED, "wrong length");
    for (size_t at = 0; at < object.size; at++) {
        uint8_t *cut = copy_of(object.data, at), *changed = copy_of(object.data, object.size);
        int rcs[2];

        assert_refused(codec_decode(codecs[0], (struct bytes){cut, at}, bases, outs[0], SIZE, &err),
                       ERROR_DAMAGED, "a compressed blob");
        changed[at] ^= (uint8_t)(1 << at % 7);
        for (int i = 0; i < 2; i++) {
            rcs[i] = codec_decode(codecs[i], (struct bytes){changed, object.size}, bases, outs[i],
                                  SIZE, &err);
            assert_true(rcs[i] == 0 || err.kind == ERROR_DAMAGED);
        }
        assert_int_equal(rcs[0], rcs[1]);
        assert_true(rcs[0] < 0 || memcmp(outs[0], outs[1], SIZE) == 0);
        free(cut);
        free(changed);
    }
    for (int i = 0; i < 2; i++) {
        codec_free(codecs[i]);
        free(outs[i]);
    }
    buffer_release(&object);
    release_pair(&pair);
}

static void test_damage_is_refused_or_stays_in_bounds(void **state)
{
    (void)state;
    for (enum change change = SAME; change < CHANGE_COUNT; change++) {
        check_damage(DTYPE_U8, change);
        check_damage(DTYPE_BF16, change);
        check_damage(DTYPE_F32, change);
    }
}

static int encode_and_decode(const struct pair *pair, uint8_t *out, struct error *err)
{
    const struct bytes bases[2] = {{pair->base, pair->size}};
    struct codec *encoder = NULL, *decoder = NULL;
    struct buffer object = {0};
    bool failed = codec_new(&encoder, err) < 0 || codec_new(&decoder, err) < 0 ||
                  codec_encode(encoder, CODEC_DIFFERENCE, DTYPE_F32,
                               (struct bytes){pair->plain, pair->size}, bases, &object, err) < 0 ||
                  codec_decode(decoder, (struct bytes){object.data, object.size}, bases, out,
                               pair->size, err) < 0;

    buffer_release(&object);
    codec_free(encoder);
    codec_free(decoder);
    return failed ? -1 : 0;
}

static void test_each_allocation_may_fail(void **state)
{
    enum { SIZE = 100000 };
    static uint8_t out[SIZE];

    (void)state;
    for (enum change change = SAME; change < CHANGE_COUNT; change++) {
        struct pair pair = make_pair(4, SIZE, change, 4);
        bool faulted = true;

        for (unsigned nth = 1; faulted; nth++) {
            struct error err = {0};
            int rc;

            fault_arm(FAULT_ALLOC, nth, false);
            rc = encode_and_decode(&pair, out, &err);
            faulted = fault_disarm();
            assert_true(faulted || nth > 1);
            assert_int_equal(rc, faulted ? -1 : 0);
            assert_int_equal(err.kind, faulted ? ERROR_NO_MEMORY : ERROR_NONE);
        }
        assert_memory_equal(out, pair.plain, SIZE);
        release_pair(&pair);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_dtype_and_length_survives),
        cmocka_unit_test(test_each_change_gets_a_fitting_method),
        cmocka_unit_test(test_every_bit_pattern_survives),
        cmocka_unit_test(test_gaps_of_every_length_survive),
        cmocka_unit_test(test_a_cast_takes_no_room_wherever_its_master_is_cut),
        cmocka_unit_test(test_bases_that_do_not_fit_are_refused),
        cmocka_unit_test(test_damage_is_refused_or_stays_in_bounds),
        cmocka_unit_test(test_each_allocation_may_fail),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
