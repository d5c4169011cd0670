#include "base/checked.h"
#include "formats/mindspore/crc.h"
#include "tests/unit/formats/expect.h"
#include "tests/unit/formats/oracle.h"
#include "tests/unit/formats/records.h"

#define KEY LITERAL("sixteen key byte")
#define OTHER_KEY LITERAL("another long key")

static struct buffer plaintext(size_t tensor_size)
{
    struct buffer content = {0}, plain = {0};
    uint64_t seed = tensor_size;

    put_random(&content, &seed, tensor_size);
    put_record(&plain, "w", "UInt8", SHAPE(tensor_size), bytes_in(&content));
    put_record(&plain, "note", "str", SHAPE(0), LITERAL("x\0\0\0"));
    put_trailer(&plain, crc_add(0, plain.data, plain.size));
    buffer_release(&content);
    return plain;
}

static struct buffer sealed(enum cipher_mode mode, struct bytes key, struct bytes plain,
                            size_t frame_size)
{
    struct buffer file = {0};
    struct error err;

    assert_ok(oracle_encrypt(&file, mode, key, plain, frame_size, &err));
    assert_int_equal(file.size, cipher_file_size(mode, plain.size, frame_size));
    return file;
}

static void test_frames_of_any_size_give_the_events_of_their_plaintext(void **state)
{
    static const size_t FRAME_SIZES[] = {5, 16, 33, 1000};
    struct buffer plain = plaintext(40);
    struct transcript expected = expect_parsed(FILE_TYPE_CKPT, NO_KEY, bytes_in(&plain));

    (void)state;
    for (enum cipher_mode mode = CIPHER_AES_GCM; mode < CIPHER_COUNT; mode++) {
        for (size_t i = 0; i < COUNT_OF(FRAME_SIZES); i++) {
            struct bytes key = {(const uint8_t *)"a key of up to thirty-two bytes.",
                                mode == CIPHER_SM4_CBC ? 16 : 16 + 8 * (i % 3)};
            struct buffer file = sealed(mode, key, bytes_in(&plain), FRAME_SIZES[i]);
            struct transcript parsed = expect_parsed(sniff(bytes_in(&file)), key, bytes_in(&file));

            assert_true(transcript_equal(&parsed, &expected));
            assert_int_equal(parsed.summary.cipher, mode);
            assert_int_equal(parsed.frame_count, div_ceil_u64(plain.size, FRAME_SIZES[i]));
            assert_true(i == 3 || memcmp(parsed.frames[0].iv, parsed.frames[1].iv, 12) != 0);
            transcript_release(&parsed);
            buffer_release(&file);
        }
    }
    transcript_release(&expected);
    buffer_release(&plain);
}

static void test_any_range_of_a_frame_decrypts_on_its_own(void **state)
{
    enum { FRAME_SIZE = 150001 };
    struct buffer plain = plaintext(400000);
    uint64_t seed = 1;
    struct error err;

    (void)state;
    for (enum cipher_mode mode = CIPHER_AES_GCM; mode < CIPHER_COUNT; mode++) {
        struct buffer file = sealed(mode, KEY, bytes_in(&plain), FRAME_SIZE);
        struct transcript parsed = {0};

        assert_ok(
            transcript_parse(&parsed, FILE_TYPE_ENCRYPTED, KEY, bytes_in(&file), WHOLE, &err));
        assert_true(bytes_equal(bytes_in(&parsed.stream), bytes_in(&plain)));
        for (size_t round = 0; round < 300; round++) {
            size_t frame = round % parsed.frame_count, size = 1 + check_random_below(&seed, 50);
            uint64_t last = parsed.frames[frame].plain_size - size;
            uint64_t near = check_random_below(&seed, 40);
            uint64_t offsets[] = {near, last - near, last, check_random_below(&seed, last)};

            assert_true(oracle_window_agrees(&parsed, bytes_in(&file), KEY, frame,
                                             offsets[round % 4], size));
        }
        transcript_release(&parsed);
        buffer_release(&file);
    }
    buffer_release(&plain);
}

static void test_without_a_key_only_the_frames_are_seen(void **state)
{
    struct buffer plain = plaintext(40);

    (void)state;
    for (enum cipher_mode mode = CIPHER_AES_GCM; mode < CIPHER_COUNT; mode++) {
        struct buffer file = sealed(mode, KEY, bytes_in(&plain), 64);
        struct transcript parsed = expect_parsed(FILE_TYPE_ENCRYPTED, NO_KEY, bytes_in(&file));

        assert_int_equal(parsed.stream.size + parsed.log.size, 0);
        assert_int_equal(parsed.frame_count, 2);
        assert_int_equal(parsed.frames[1].offset,
                         cipher_frame_size(mode, 64) + cipher_header_size(mode));
        for (size_t size = 1; size < file.size; size++) {
            if (size != cipher_frame_size(mode, 64))
                expect_refused(FILE_TYPE_ENCRYPTED, NO_KEY, (struct bytes){file.data, size},
                               ERROR_BAD_FORMAT, "cipher frame");
        }
        transcript_release(&parsed);
        buffer_release(&file);
    }
    buffer_release(&plain);
}

static void test_a_wrong_key_is_never_taken_for_damage(void **state)
{
    struct buffer plain = plaintext(40);

    (void)state;
    for (enum cipher_mode mode = CIPHER_AES_GCM; mode < CIPHER_COUNT; mode++) {
        /* So many that some wrong keys leave valid CBC padding. */
        for (size_t round = 0; round < 600; round++) {
            struct buffer file = sealed(mode, KEY, bytes_in(&plain), round % 2 ? 1000 : 40);

            expect_refused(FILE_TYPE_ENCRYPTED, round ? OTHER_KEY : LITERAL("short"),
                           bytes_in(&file), ERROR_FORBIDDEN, "send the key that it was saved with");
            buffer_release(&file);
        }
    }
    buffer_release(&plain);
}

static void test_in_gcm_a_changed_bit_is_never_taken_for_a_wrong_key(void **state)
{
    struct buffer plain = plaintext(40), file = sealed(CIPHER_AES_GCM, KEY, bytes_in(&plain), 64);
    size_t first_frame = cipher_frame_size(CIPHER_AES_GCM, 64);

    (void)state;
    for (size_t at = 0; at < file.size; at++) {
        size_t in_frame = at < first_frame ? at : at - first_frame;

        /* The last four bytes of the IV field are unused. */
        if (in_frame >= 40 && in_frame < 44)
            continue;
        file.data[at] ^= 0x10;
        expect_refused(FILE_TYPE_ENCRYPTED, KEY, bytes_in(&file), ERROR_BAD_FORMAT, "damaged");
        file.data[at] ^= 0x10;
    }
    buffer_release(&file);
    buffer_release(&plain);
}

static void test_faults_behind_a_right_key_keep_their_own_words(void **state)
{
    struct buffer plain = plaintext(100), file;

    (void)state;
    for (enum cipher_mode mode = CIPHER_AES_GCM; mode < CIPHER_COUNT; mode++) {
        file = sealed(mode, KEY, (struct bytes){plain.data, 64}, 32);
        expect_refused(FILE_TYPE_ENCRYPTED, KEY, bytes_in(&file), ERROR_BAD_FORMAT,
                       "once decrypted: tensor 'w' is U8 [100]: expected 100 bytes, found 46");
        /* In CBC this turns the padding's length into one above a block. */
        file.data[file.size - 1 - CIPHER_BLOCK_SIZE] ^= 0x80;
        expect_refused(FILE_TYPE_ENCRYPTED, KEY, bytes_in(&file), ERROR_BAD_FORMAT,
                       "the key is right, but cipher frame 2 is damaged");
        buffer_release(&file);
    }
    file = sealed(CIPHER_AES_GCM, KEY, LITERAL("<html></html>"), 100);
    expect_refused(FILE_TYPE_ENCRYPTED, KEY, bytes_in(&file), ERROR_BAD_FORMAT, "an HTML page");
    buffer_release(&file);
    buffer_release(&plain);
}

static void test_the_empty_crc_that_mindspore_leaves_outside_is_tolerated(void **state)
{
    struct buffer plain = plaintext(4), file = sealed(CIPHER_AES_GCM, KEY, bytes_in(&plain), 100);
    struct transcript parsed;

    (void)state;
    put_trailer(&file, 0);
    parsed = expect_parsed(FILE_TYPE_ENCRYPTED, KEY, bytes_in(&file));
    expect_logged(&parsed, "warning crc_outside_encryption");
    expect_clean_without_memory(FILE_TYPE_ENCRYPTED, KEY, bytes_in(&file));
    put(&file, LITERAL("x"));
    expect_refused(FILE_TYPE_ENCRYPTED, KEY, bytes_in(&file), ERROR_BAD_FORMAT, "cipher frame 2");
    transcript_release(&parsed);
    buffer_release(&file);
    buffer_release(&plain);
}

static void test_the_tagless_frames_of_mindspore_1_are_walked_but_not_opened(void **state)
{
    struct buffer file = sealed(CIPHER_AES_CBC, KEY, LITERAL("two frames"), 5);
    struct transcript parsed;

    (void)state;
    file.data[0] = file.data[file.size / 2] = 0xd8;
    parsed = expect_parsed(FILE_TYPE_ENCRYPTED, NO_KEY, bytes_in(&file));
    assert_int_equal(parsed.frame_count, 2);
    expect_refused(FILE_TYPE_ENCRYPTED, KEY, bytes_in(&file), ERROR_BAD_FORMAT, "1.3 to 1.6");
    transcript_release(&parsed);
    buffer_release(&file);
}

static void test_checks_and_keyed_digests_depend_on_the_whole_key(void **state)
{
    const struct bytes keys[] = {KEY, OTHER_KEY, LITERAL("sixteen key byte\0\0\0\0\0\0\0\0")};
    struct digest plain = digest_of("7", 1), checks[3], keyed[2];
    struct cipher *cipher = NULL;
    struct error err;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        assert_ok(cipher_key_check(keys[i], &checks[i], &err));
    assert_false(digest_equal(&checks[0], &checks[1]) || digest_equal(&checks[0], &checks[2]));
    assert_ok(cipher_keyed_digest(KEY, &plain, &keyed[0], &err));
    assert_ok(cipher_keyed_digest(OTHER_KEY, &plain, &keyed[1], &err));
    assert_false(digest_equal(&keyed[0], &keyed[1]) || digest_equal(&keyed[0], &plain));
    assert_ok(cipher_keyed_digest(KEY, &plain, &plain, &err));
    assert_true(digest_equal(&keyed[0], &plain));
    assert_refused(cipher_new(cipher_mode_from_name("sm4-cbc"), keys[2], &cipher, &err),
                   ERROR_BAD_REQUEST, "SM4-CBC takes a key of 16 bytes, not 24");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_frames_of_any_size_give_the_events_of_their_plaintext),
        cmocka_unit_test(test_any_range_of_a_frame_decrypts_on_its_own),
        cmocka_unit_test(test_without_a_key_only_the_frames_are_seen),
        cmocka_unit_test(test_a_wrong_key_is_never_taken_for_damage),
        cmocka_unit_test(test_in_gcm_a_changed_bit_is_never_taken_for_a_wrong_key),
        cmocka_unit_test(test_faults_behind_a_right_key_keep_their_own_words),
        cmocka_unit_test(test_the_empty_crc_that_mindspore_leaves_outside_is_tolerated),
        cmocka_unit_test(test_the_tagless_frames_of_mindspore_1_are_walked_but_not_opened),
        cmocka_unit_test(test_checks_and_keyed_digests_depend_on_the_whole_key),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
