/* Stored objects must open for ever. If this fails, mend the decoder and leave the fixture. */
#include "codecs/workspace.h"
#include "tests/unit/check.h"
#include "tests/unit/codecs/example.h"

extern const unsigned char codec_examples[];
extern const size_t codec_examples_size;

static void check_examples(struct codec *codec)
{
    struct bytes rest = {codec_examples, codec_examples_size};
    struct example example;
    struct error err;
    size_t count = 0;

    for (; example_take(&rest, &example); count++) {
        uint8_t *out = malloc(example.plain.size);

        assert_ok(
            codec_decode(codec, example.encoded, example.bases, out, example.plain.size, &err));
        assert_memory_equal(out, example.plain.data, example.plain.size);
        free(out);
        example_release(&example);
    }
    assert_int_equal(count, 26);
}

static void test_objects_of_version_1_open(void **state)
{
    struct codec *codec;
    struct error err;

    (void)state;
    assert_ok(codec_new(&codec, &err));
    check_examples(codec);
    codec->streams.kernels = &kernels_portable;
    check_examples(codec);
    codec_free(codec);
}

static void test_a_later_version_is_refused(void **state)
{
    uint8_t object[] = {1, CODEC_PLANES, DTYPE_U8, 0, 1, 0, 0, 0, 14, 0, 0, 0, BLOCK_RAW, 42}, out;
    const struct bytes encoded = {object, sizeof object};
    struct codec *codec;
    struct error err;

    (void)state;
    assert_ok(codec_new(&codec, &err));
    assert_ok(codec_decode(codec, encoded, NULL, &out, 1, &err));
    assert_int_equal(out, 42);
    object[0] = 2;
    assert_refused(codec_decode(codec, encoded, NULL, &out, 1, &err), ERROR_DAMAGED, "version");
    codec_free(codec);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_objects_of_version_1_open),
        cmocka_unit_test(test_a_later_version_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
