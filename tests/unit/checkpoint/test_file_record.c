/* Records as uploads make them: what they give back, and what their decoder refuses. */
#include <stdio.h>

#include "base/checked.h"
#include "base/endian.h"
#include "base/fault.h"
#include "checkpoint/record/file_reader.h"
#include "tests/unit/check.h"
#include "tests/unit/checkpoint/upload_samples.h"

#define KEY ((struct bytes){(const uint8_t *)"sixteen byte key", 16})
#define OTHER_KEY ((struct bytes){(const uint8_t *)"another such key", 16})

/* Every size at which a piece changes lanes or gains a blob. */
static const struct sample_tensor EDGES[] = {
    {1, 1},    {2, FILE_SMALL_BELOW - 1}, {3, FILE_SMALL_BELOW},   {4, 0},  {5, FILE_BLOB_SIZE},
    {6, 1000}, {7, FILE_BLOB_SIZE + 1},   {8, FILE_BLOB_SIZE - 1}, {9, 17},
};
static const struct sample_tensor SMALL[] = {{1, 1}, {2, 5000}, {3, 0}, {4, 70}};

static int read_range(struct file_reader *reader, const struct file_map *map, uint64_t location,
                      uint8_t *out, size_t size, struct error *err)
{
    struct bytes window;

    for (size_t done = 0; done < size; done += window.size) {
        if (file_reader_window(reader, map, location + done, size - done, &window, err) < 0)
            return -1;
        memcpy(out + done, window.data, window.size);
    }
    return 0;
}

static struct file_record *upload_file(struct store *store, const char *path,
                                       const struct buffer *file, struct bytes key, uint64_t seed)
{
    struct upload_request request = sample_request(path, file);
    struct error err;

    request.key = key;
    assert_ok(sample_upload(store, &request, file, file->size, seed, NULL, &err));
    return sample_record(store, path);
}

static void assert_range(struct file_reader *reader, const struct file_map *map,
                         const struct piece *piece, unsigned number, uint64_t start, uint64_t end)
{
    struct bytes window;
    struct error err;

    for (uint64_t at = start; at < end; at += window.size) {
        assert_ok(file_reader_window(reader, map, piece->location + at, end - at, &window, &err));
        assert_in_range(window.size, 1, end - at);
        for (size_t i = 0; i < window.size; i++) {
            if (window.data[i] != sample_byte(number, at + i))
                check_fail("t%u differs at byte %zu", number, (size_t)(at + i));
        }
    }
}

/* Reads through a copy of the map, as a model does. */
static void assert_pieces(struct store *store, const struct file_record *record,
                          const struct sample_tensor *tensors, size_t count, struct bytes key)
{
    struct file_reader reader;
    struct arena arena = {0};
    struct file_map map;
    struct error err;
    uint64_t seed = count;

    assert_ok(file_map_copy(&record->map, &arena, &map, &err));
    assert_int_equal(record->piece_count, count);
    file_reader_init(&reader, store, key);
    for (size_t i = 0; i < count; i++) {
        const struct piece *piece = &record->pieces[i];
        size_t size = tensors[i].size;
        char name[16];

        snprintf(name, sizeof name, "t%u", tensors[i].number);
        assert_string_equal(piece->tensor.name, name);
        assert_int_equal(piece->tensor.bytes, size);
        assert_range(&reader, &map, piece, tensors[i].number, 0, size);
        for (int round = 0; round < 4 && size > 0; round++) {
            uint64_t start = check_random_below(&seed, size);

            assert_range(&reader, &map, piece, tensors[i].number, start,
                         min_u64(size, start + 100));
        }
    }
    file_reader_release(&reader);
    arena_release(&arena);
}

static void test_pieces_are_the_same_in_any_format_and_any_records(void **state)
{
    struct buffer files[3] = {{0}};
    const char *paths[] = {"a.safetensors", "b.ckpt", "c.ckpt"};
    struct file_record *records[3];

    sample_safetensors(&files[0], EDGES, COUNT_OF(EDGES));
    sample_ckpt(&files[1], EDGES, COUNT_OF(EDGES), SIZE_MAX);
    sample_ckpt(&files[2], EDGES, COUNT_OF(EDGES), 999);
    for (size_t i = 0; i < 3; i++) {
        records[i] = upload_file(*state, paths[i], &files[i], (struct bytes){0}, i);
        sample_assert_original(*state, records[i], &files[i]);
        assert_pieces(*state, records[i], EDGES, COUNT_OF(EDGES), (struct bytes){0});
        for (size_t a = 0; a < COUNT_OF(EDGES); a++) {
            for (size_t b = 0; b < COUNT_OF(EDGES); b++)
                assert_int_equal(
                    digest_equal(&records[0]->pieces[a].digest, &records[i]->pieces[b].digest),
                    a == b);
        }
        assert_int_equal(records[i]->pieces[0].value[0], sample_byte(1, 0));
        assert_null(records[i]->pieces[1].value);
    }
    assert_string_equal(file_record_metadata(records[0], "note"), "kept");
    for (size_t i = 0; i < 3; i++) {
        file_record_free(records[i]);
        buffer_release(&files[i]);
    }
}

static void test_a_record_does_not_depend_on_how_the_file_arrived(void **state)
{
    static struct sample_tensor tensors[1500];
    struct buffer file = {0};
    struct digest first;
    uint64_t seed = 5;

    for (unsigned i = 0; i < COUNT_OF(tensors); i++)
        tensors[i] = (struct sample_tensor){i, check_random_below(&seed, 4400)};
    sample_ckpt(&file, tensors, COUNT_OF(tensors), 3000);
    for (unsigned round = 0; round < 4; round++) {
        struct file_record *record;
        struct digest digest;
        char path[16];

        snprintf(path, sizeof path, "%u.ckpt", round);
        record = upload_file(*state, path, &file, (struct bytes){0}, round);
        digest = file_record_digest(record);
        if (round == 0)
            first = digest;
        assert_true(digest_equal(&first, &digest));
        assert_true(record->map.blob_count < COUNT_OF(tensors) / 10);
        sample_assert_original(*state, record, &file);
        assert_pieces(*state, record, tensors, COUNT_OF(tensors), (struct bytes){0});
        file_record_free(record);
    }
    buffer_release(&file);
}

/* A string's size is known only at its end, so it may outgrow the pack between two records. */
static void test_a_long_string_moves_to_a_blob_of_its_own(void **state)
{
    static const char start[] = "\x0a\xc2\x17\x0a\x01s\x12\xbc\x17\x12\x03str\x1a\xb4\x17";
    enum { PART = 2996 };
    struct buffer file = {0}, text = {0};
    struct file_record *record;
    struct digest expected;
    struct error err;

    sample_ckpt(&file, SMALL, 1, SIZE_MAX);
    for (unsigned part = 0; part < 2; part++) {
        for (unsigned i = 0; i < PART / 4; i++)
            assert_ok(buffer_append(&text, &(uint32_t){0x4e00 + part * PART + i}, 4, &err));
        assert_ok(buffer_append(&file, start, sizeof start - 1, &err));
        assert_ok(buffer_append(&file, text.data + part * PART, PART, &err));
    }
    sample_ckpt(&file, &SMALL[3], 1, SIZE_MAX);
    record = upload_file(*state, "text.ckpt", &file, (struct bytes){0}, 1);
    sample_assert_original(*state, record, &file);
    expected = digest_of(text.data, text.size);
    assert_true(digest_equal(&record->pieces[1].digest, &expected));
    assert_memory_equal(record->pieces[1].value, text.data, text.size);
    assert_int_equal(record->pieces[2].location, record->pieces[0].location + 1);
    file_record_free(record);
    buffer_release(&file);
    buffer_release(&text);
}

static void test_encrypted_pieces_open_only_with_their_key(void **state)
{
    static const struct sample_tensor tensors[] = {{1, 1}, {2, 0}, {3, 4400000}, {4, 333}};
    static const size_t frame_sizes[CIPHER_COUNT] = {0, 1 << 20, 1009, 5 << 20};
    struct buffer plain = {0};
    struct digest first = {{0}}, unkeyed = digest_of(&(uint8_t){sample_byte(1, 0)}, 1);

    sample_ckpt(&plain, tensors, COUNT_OF(tensors), 700001);
    for (enum cipher_mode mode = CIPHER_AES_GCM; mode < CIPHER_COUNT; mode++) {
        struct file_record *record;
        struct file_reader reader;
        struct buffer file = {0};
        struct error err;
        char path[16];
        uint8_t byte;

        snprintf(path, sizeof path, "%u.ckpt", mode);
        sample_encrypt(&file, &plain, mode, KEY, frame_sizes[mode]);
        record = upload_file(*state, path, &file, KEY, mode);
        sample_assert_original(*state, record, &file);
        assert_pieces(*state, record, tensors, COUNT_OF(tensors), KEY);
        if (mode == CIPHER_AES_GCM)
            first = record->pieces[0].digest;
        assert_true(digest_equal(&record->pieces[0].digest, &first));
        assert_false(digest_equal(&first, &unkeyed));
        assert_null(record->pieces[0].value);

        file_reader_init(&reader, *state, OTHER_KEY);
        assert_refused(read_range(&reader, &record->map, 0, &byte, 1, &err), ERROR_FORBIDDEN,
                       "not the key");
        file_reader_release(&reader);
        assert_refused(file_map_check_key(&record->map, (struct bytes){0}, &err), ERROR_FORBIDDEN,
                       "Checkpoint-Key");
        file_record_free(record);
        buffer_release(&file);
    }
    buffer_release(&plain);
}

static void encode_sample(struct store *store, bool encrypted, struct buffer *out)
{
    struct buffer plain = {0}, sealed = {0};
    struct file_record *record;
    struct error err;

    sample_ckpt(&plain, SMALL, COUNT_OF(SMALL), 3000);
    sample_encrypt(&sealed, &plain, CIPHER_AES_CBC, KEY, 2000);
    record = encrypted ? upload_file(store, "sealed.ckpt", &sealed, KEY, 0)
                       : upload_file(store, "plain.ckpt", &plain, KEY, 0);
    assert_ok(file_record_encode(record, out, &err));
    file_record_free(record);
    buffer_release(&plain);
    buffer_release(&sealed);
}

static void renew_checksum(struct buffer *encoded)
{
    size_t summed = encoded->size - 8;

    endian_store_u64le(encoded->data + summed, checksum_of(encoded->data, summed));
}

/* Whatever the decoder lets through must be safe to read. */
static void read_every_piece(struct store *store, const struct file_record *record)
{
    static uint8_t room[8192];
    struct file_reader reader;
    struct error err;

    file_reader_init(&reader, store, KEY);
    for (size_t i = 0; i < record->piece_count; i++) {
        const struct piece *piece = &record->pieces[i];

        if (read_range(&reader, &record->map, piece->location, room,
                       min_u64(piece->tensor.bytes, sizeof room), &err) < 0)
            assert_true(err.kind == ERROR_DAMAGED || err.kind == ERROR_FORBIDDEN);
    }
    file_reader_release(&reader);
}

static void test_a_changed_bit_is_refused_and_never_followed(void **state)
{
    for (int encrypted = 0; encrypted < 2; encrypted++) {
        struct buffer encoded = {0};
        struct file_record *record;
        struct error err;
        size_t refused = 0;

        encode_sample(*state, encrypted, &encoded);
        for (size_t bit = 0; bit < (encoded.size - 8) * 8; bit++) {
            struct bytes bytes = {encoded.data, encoded.size};

            encoded.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
            assert_refused(file_record_decode(bytes, &record, &err), ERROR_DAMAGED, "checksum");
            renew_checksum(&encoded);
            if (file_record_decode(bytes, &record, &err) == 0) {
                read_every_piece(*state, record);
                file_record_free(record);
            } else {
                refused++;
            }
            encoded.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
            renew_checksum(&encoded);
        }
        assert_true(refused > encoded.size);
        buffer_release(&encoded);
    }
}

static void test_unknown_fields_are_skipped_but_a_new_revision_is_not(void **state)
{
    struct buffer encoded = {0}, later = {0};
    struct file_record *record;
    struct error err;

    encode_sample(*state, false, &encoded);
    assert_ok(buffer_append(&later, "\xa2\x06\x03new", 6, &err)); /* Field 100. */
    assert_ok(buffer_append(&later, encoded.data, encoded.size, &err));
    renew_checksum(&later);
    assert_ok(file_record_decode((struct bytes){later.data, later.size}, &record, &err));
    assert_pieces(*state, record, SMALL, COUNT_OF(SMALL), KEY);
    file_record_free(record);

    encoded.data[1]++;
    renew_checksum(&encoded);
    assert_refused(file_record_decode((struct bytes){encoded.data, encoded.size}, &record, &err),
                   ERROR_DAMAGED, "revision 2");
    buffer_release(&encoded);
    buffer_release(&later);
}

static void test_lack_of_memory_is_not_taken_for_damage(void **state)
{
    struct buffer encoded = {0};
    bool faulted = true;

    encode_sample(*state, true, &encoded);
    for (unsigned nth = 1; faulted; nth++) {
        struct file_record *record = NULL;
        struct error err = {0};
        int rc;

        fault_arm(FAULT_ALLOC, nth, false);
        rc = file_record_decode((struct bytes){encoded.data, encoded.size}, &record, &err);
        faulted = fault_disarm();
        assert_true(faulted || nth > 1);
        assert_int_equal(rc, faulted ? -1 : 0);
        assert_int_equal(err.kind, faulted ? ERROR_NO_MEMORY : ERROR_NONE);
        file_record_free(record);
    }
    buffer_release(&encoded);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SAMPLE_TEST(test_pieces_are_the_same_in_any_format_and_any_records),
        SAMPLE_TEST(test_a_record_does_not_depend_on_how_the_file_arrived),
        SAMPLE_TEST(test_a_long_string_moves_to_a_blob_of_its_own),
        SAMPLE_TEST(test_encrypted_pieces_open_only_with_their_key),
        SAMPLE_TEST(test_a_changed_bit_is_refused_and_never_followed),
        SAMPLE_TEST(test_unknown_fields_are_skipped_but_a_new_revision_is_not),
        SAMPLE_TEST(test_lack_of_memory_is_not_taken_for_damage),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
