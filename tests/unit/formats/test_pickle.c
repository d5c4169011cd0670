/* The pickles are written by hand in the opcodes of Python's pickletools. */
#include "base/checked.h"
#include "base/fault.h"
#include "base/limits.h"
#include "formats/pytorch/tensors.h"
#include "tests/unit/check.h"

#define BYTES(literal) ((struct bytes){(const uint8_t *)(literal), sizeof(literal) - 1})
/* Six floats under the key "0". */
#define STORAGE "(U\7storagectorch\nFloatStorage\nU\0010U\3cpuK\6tQ"
#define TENSOR(place, more) "ctorch._utils\n_rebuild_tensor_v2\n(" STORAGE place "\x89}" more "tR"
/* An offset, a shape and strides. */
#define WHOLE "K\0K\2K\3\x86K\3K\1\x86"
#define PLAIN TENSOR(WHOLE, "")

static struct arena arena;
static struct error err;

static int release(void **state)
{
    (void)state;
    arena_release(&arena);
    return 0;
}

static const struct pickle_value *root_of(struct bytes input)
{
    struct pickle pickle;

    assert_ok(pickle_read(input, &arena, &pickle, &err));
    return pickle.root;
}

static int find(struct bytes input, struct torch_tensors *out)
{
    struct pickle pickle;

    return pickle_read(input, &arena, &pickle, &err) < 0
               ? -1
               : torch_tensors_find(&pickle, &arena, out, &err);
}

static void test_numbers_are_read_as_python_reads_them(void **state)
{
    static const int64_t expected[] = {255, 65535, -2, -129, 0, INT64_MIN, 5000000000, 1};
    const struct pickle_value *row = root_of(
        BYTES("\x80\2(K\xffM\xff\xffJ\xfe\xff\xff\xff\x8a\2\x7f\xff\x8a\0\x8a\10\0\0\0\0\0\0\0\x80"
              "I5000000000\n\x88G\xbf\xf8\0\0\0\0\0\0\x8a\11\0\0\0\0\0\0\0\0\1t."));
    int64_t value = 0;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        assert_true(pickle_int(pickle_item(row, i), &value));
        assert_int_equal(value, expected[i]);
    }
    assert_true(pickle_item(row, 8)->real == -1.5);
    assert_false(pickle_int(pickle_item(row, 9), &value));
}

static void test_a_call_is_only_recorded(void **state)
{
    const struct pickle_value *call =
        root_of(BYTES("\x8c\2os\x8c\5mkdir\x93\x8c\1x\x85R}(U\1aK\1U\1aK\2ub."));
    int64_t value = 0;

    (void)state;
    assert_string_equal(pickle_class(call), "os.mkdir");
    assert_string_equal(pickle_text(pickle_argument(call, 0)), "x");
    assert_true(pickle_int(pickle_attribute(call, "a"), &value));
    assert_int_equal(value, 2);
    assert_null(pickle_text(pickle_get(pickle_attribute(call, "b"), "c")));
}

static void test_malformed_pickles_are_refused(void **state)
{
    const struct {
        struct bytes input;
        const char *words;
    } cases[] = {
        {BYTES("."), "has not made"},        {BYTES("N(\x85."), "has not made"},
        {BYTES("t."), "has not set"},        {BYTES("h\0."), "has not kept"},
        {BYTES("}(Nu."), "without a value"}, {BYTES(")Na."), "takes none"},
        {BYTES("}Nb."), "takes none"},       {BYTES("NNR."), "malformed arguments"},
        {BYTES("NN\x93."), "no text"},       {BYTES("Nr\0\0\0\1."), "far ahead"},
        {BYTES("\x80\6N."), "protocol"},     {BYTES("S'a'\n."), "no opcode"},
    };
    struct pickle pickle;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(pickle_read(cases[i].input, &arena, &pickle, &err), ERROR_BAD_FORMAT,
                       cases[i].words);
}

static void test_the_end_is_found_however_the_stream_is_cut(void **state)
{
    const struct bytes input = BYTES("(X\2\0\0\0..c.\n.\n" PLAIN "t.more");
    const size_t size = input.size - strlen("more");
    struct pickle pickle;

    (void)state;
    for (size_t cut = 0; cut < size; cut++) {
        struct pickle_scan scan = {0};
        size_t used;

        assert_refused(pickle_read((struct bytes){input.data, cut}, &arena, &pickle, &err),
                       ERROR_BAD_FORMAT, "cut short");
        assert_ok(pickle_scan_push(&scan, (struct bytes){input.data, cut}, &used, &err));
        assert_false(scan.done);
        assert_ok(pickle_scan_push(&scan, (struct bytes){input.data + cut, input.size - cut}, &used,
                                   &err));
        assert_true(scan.done);
        assert_int_equal(cut + used, size);
    }
}

static void test_a_stated_size_past_the_limit_is_refused_at_once(void **state)
{
    const struct bytes input = BYTES("\x8e\xff\xff\xff\xff\xff\xff\xff\xff");
    struct pickle_scan scan = {0};
    struct pickle pickle;
    size_t used;

    (void)state;
    assert_refused(pickle_scan_push(&scan, input, &used, &err), ERROR_TOO_LARGE, "larger");
    assert_refused(pickle_read(input, &arena, &pickle, &err), ERROR_TOO_LARGE, "larger");
}

/* A dict with a list, an integer key, a view, an object, Python 2's OrderedDict and itself. */
static const char NESTED[] = "}q\0(U\1a]" PLAIN "q\1aK\7" TENSOR(
    "K\1K\2K\2\x86K\1K\3\x86", "") "U\1ocm\nC\n)\x81}U\1wh\1sb"
                                   "U\1pccollections\nOrderedDict\n]](U\1kh\1ea\x85RU\4selfh\0u.";

static void test_tensors_are_named_by_their_places(void **state)
{
    static const char *const names[] = {"a.0", "7", "o.w", "p.k"};
    struct torch_tensors found;

    (void)state;
    assert_ok(find(BYTES(NESTED), &found));
    assert_int_equal(found.count, COUNT_OF(names));
    assert_int_equal(found.refused_count, 0);
    for (size_t i = 0; i < found.count; i++) {
        assert_string_equal(found.tensors[i].tensor.name, names[i]);
        assert_int_equal(found.tensors[i].contiguous, i != 1);
    }
    assert_int_equal(found.tensors[1].offset, 1);
    assert_int_equal(found.tensors[1].strides[1], 3);
    assert_int_equal(found.tensors[1].tensor.bytes, 16);
    assert_int_equal(found.storage_count, 1);
    assert_int_equal(found.storages[0].bytes, 24);
    assert_ok(find(BYTES(PLAIN "."), &found));
    assert_string_equal(found.tensors[0].tensor.name, "tensor");
}

static void test_a_tensor_stays_inside_its_storage(void **state)
{
    struct torch_tensors found;

    (void)state;
    assert_refused(find(BYTES(TENSOR("K\1K\2K\3\x86K\3K\1\x86", "") "."), &found), ERROR_BAD_FORMAT,
                   "reaches past");
    /* Four strides of 2^62 wrap around to 0. */
    assert_refused(find(BYTES(TENSOR("K\0K\5\x85\x8a\10\0\0\0\0\0\0\0\x40\x85", "") "."), &found),
                   ERROR_BAD_FORMAT, "reaches past");
    assert_refused(find(BYTES(TENSOR("K\5K\2\x85J\xff\xff\xff\xff\x85", "") "."), &found),
                   ERROR_BAD_FORMAT, "malformed");
    assert_refused(
        find(BYTES(PLAIN "(U\7storagectorch\nIntStorage\nU\0010U\3cpuK\6tQ\x86."), &found),
        ERROR_BAD_FORMAT, "two sizes or dtypes");
}

static void test_what_is_no_plain_tensor_is_marked(void **state)
{
    const struct {
        struct bytes input;
        const char *words;
    } cases[] = {
        {BYTES(TENSOR(WHOLE, "}U\3neg\x88s") "."), "negated"},
        {BYTES(TENSOR(WHOLE, "}U\4conj\x88s") "."), "conjugated"},
        {BYTES("ctorch._utils\n_rebuild_sparse_tensor\n" PLAIN "\x85R."), "sparse"},
        {BYTES("ctorch._utils\n_rebuild_qtensor\n" STORAGE "\x85R."), "quantized"},
        {BYTES("ctorch._utils\n_rebuild_parameter\n"
               "ctorch._utils\n_rebuild_meta_tensor_no_storage\n)R\x85R."),
         "meta"},
        {BYTES("ctorch._tensor\n_rebuild_from_type_v2\n(ctorch._utils\n_rebuild_wrapper_subclass\n"
               "ctorch.distributed.tensor\nDTensor\n)}U\15_local_tensor" PLAIN "stR."),
         "share"},
        {BYTES("}(U\3a.0" PLAIN "U\1a" PLAIN "\x85u."), "more than one"},
        {BYTES("})" PLAIN "s."), "no name"},
        {BYTES("cvendor\nrebuild\n" STORAGE "\x85R."), "only PyTorch"},
    };
    struct torch_tensors found;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(find(cases[i].input, &found));
        assert_true(found.count > 0);
        assert_int_equal(found.refused_count, found.count);
        for (size_t k = 0; k < found.count; k++)
            assert_non_null(strstr(found.tensors[k].refusal, cases[i].words));
    }
}

static int find_wrapped(struct bytes core, const char *wrap, size_t times,
                        struct torch_tensors *out)
{
    struct buffer text = {0};
    int rc;

    assert_ok(buffer_append(&text, core.data, core.size, &err));
    for (size_t i = 0; i < times; i++)
        assert_ok(buffer_append_text(&text, wrap, &err));
    assert_ok(buffer_append_text(&text, ".", &err));
    rc = find((struct bytes){text.data, text.size}, out);
    buffer_release(&text);
    return rc;
}

static void test_depth_and_repeats_are_bounded(void **state)
{
    struct torch_tensors found;

    (void)state;
    assert_ok(find_wrapped(BYTES(PLAIN), "\x85", LIMIT_PICKLE_DEPTH, &found));
    assert_refused(find_wrapped(BYTES(PLAIN), "\x85", 100000, &found), ERROR_TOO_LARGE, "nest");
    /* Each wrap is a pair of what came before, so there are 2^100 places. */
    assert_ok(find_wrapped(BYTES("N"), "2\x86", 100, &found));
    assert_int_equal(found.count, 0);
    assert_refused(find_wrapped(BYTES(PLAIN), "2\x86", 100, &found), ERROR_TOO_LARGE, "repeats");
}

static void test_each_allocation_may_fail(void **state)
{
    bool faulted = true;

    (void)state;
    for (unsigned nth = 1; faulted; nth++) {
        struct torch_tensors found;

        fault_arm(FAULT_ALLOC, nth, false);
        int rc = find(BYTES(NESTED), &found);
        faulted = fault_disarm();

        assert_true(faulted || nth > 1);
        assert_int_equal(rc, faulted ? -1 : 0);
        assert_true(!faulted || err.kind == ERROR_NO_MEMORY);
        arena_release(&arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_numbers_are_read_as_python_reads_them),
        cmocka_unit_test(test_a_call_is_only_recorded),
        cmocka_unit_test(test_malformed_pickles_are_refused),
        cmocka_unit_test(test_the_end_is_found_however_the_stream_is_cut),
        cmocka_unit_test(test_a_stated_size_past_the_limit_is_refused_at_once),
        cmocka_unit_test(test_tensors_are_named_by_their_places),
        cmocka_unit_test(test_a_tensor_stays_inside_its_storage),
        cmocka_unit_test(test_what_is_no_plain_tensor_is_marked),
        cmocka_unit_test(test_depth_and_repeats_are_bounded),
        cmocka_unit_test(test_each_allocation_may_fail),
    };

    return cmocka_run_group_tests(tests, NULL, release);
}
