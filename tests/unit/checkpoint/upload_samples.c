#include "tests/unit/checkpoint/upload_samples.h"

#include <ftw.h>
#include <stdio.h>

#include "base/checked.h"
#include "checkpoint/record/file_reader.h"
#include "storage/index/files.h"
#include "storage/index/versions.h"
#include "tests/unit/check.h"

static char folder[4096];

int sample_store_open(void **state)
{
    const char *parent = getenv("TMPDIR");
    struct store_options options = {.data_dir = folder};
    struct store *store;
    struct error err;

    snprintf(folder, sizeof folder, "%s/ckptd-upload-XXXXXX", parent ? parent : "/tmp");
    assert_non_null(mkdtemp(folder));
    assert_ok(store_open(&options, &store, &err));
    *state = store;
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status;
    (void)type;
    (void)walk;
    return remove(path);
}

int sample_store_close(void **state)
{
    store_close(*state);
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

uint8_t sample_byte(unsigned number, uint64_t position)
{
    uint64_t state = (uint64_t)number << 40 | position;

    return (uint8_t)check_random(&state);
}

static void append(struct buffer *out, const void *data, size_t size)
{
    struct error err;

    assert_ok(buffer_append(out, data, size, &err));
}

static void append_values(struct buffer *out, unsigned number, size_t start, size_t size)
{
    struct error err;

    assert_ok(buffer_reserve(out, size, &err));
    for (size_t i = 0; i < size; i++)
        out->data[out->size++] = sample_byte(number, start + i);
}

static void append_number(struct buffer *out, uint8_t key, uint64_t number)
{
    append(out, &key, 1);
    do {
        uint8_t byte = (uint8_t)((number & 0x7f) | (number > 0x7f ? 0x80 : 0));

        append(out, &byte, 1);
        number >>= 7;
    } while (number);
}

/* Moves `body` into a length-delimited field. */
static void append_field(struct buffer *out, uint8_t key, struct buffer *body)
{
    append_number(out, key, body->size);
    append(out, buffer_text(body), body->size);
    buffer_release(body);
}

static void append_record(struct buffer *out, struct sample_tensor tensor, size_t start,
                          size_t size)
{
    struct buffer name = {0}, inner = {0}, value = {0};
    struct error err;

    append_number(&inner, 0x08, 1);
    append_number(&inner, 0x08, tensor.size);
    append(&inner, "\x12\x05UInt8", 7);
    append_number(&inner, 0x1a, size);
    append_values(&inner, tensor.number, start, size);
    assert_ok(buffer_printf(&name, &err, "t%u", tensor.number));
    append_field(&value, 0x0a, &name);
    append_field(&value, 0x12, &inner);
    append_field(out, 0x0a, &value);
}

void sample_ckpt(struct buffer *out, const struct sample_tensor *tensors, size_t count,
                 size_t record_size)
{
    for (size_t i = 0; i < count; i++) {
        size_t done = 0;

        do {
            size_t size = min_u64(record_size, tensors[i].size - done);

            append_record(out, tensors[i], done, size);
            done += size;
        } while (done < tensors[i].size);
    }
}

void sample_safetensors(struct buffer *out, const struct sample_tensor *tensors, size_t count)
{
    struct buffer header = {0};
    struct error err;
    size_t offset = 0;

    assert_ok(buffer_append_text(&header, "{\"__metadata__\":{\"note\":\"kept\"}", &err));
    for (size_t i = 0; i < count; offset += tensors[i++].size)
        assert_ok(buffer_printf(
            &header, &err,
            ",\"t%u\":{\"dtype\":\"U8\",\"shape\":[1,%zu],\"data_offsets\":[%zu,%zu]}",
            tensors[i].number, tensors[i].size, offset, offset + tensors[i].size));
    append(&header, "}", 1);
    append(out, &header.size, 8);
    append(out, header.data, header.size);
    for (size_t i = 0; i < count; i++)
        append_values(out, tensors[i].number, 0, tensors[i].size);
    buffer_release(&header);
}

void sample_encrypt(struct buffer *out, const struct buffer *plain, enum cipher_mode mode,
                    struct bytes key, size_t frame_size)
{
    struct cipher *cipher;
    struct error err;

    assert_ok(cipher_new(mode, key, &cipher, &err));
    for (size_t done = 0; done < plain->size; done += frame_size) {
        size_t size = min_u64(frame_size, plain->size - done);

        assert_ok(buffer_reserve(out, cipher_frame_size(mode, size), &err));
        memcpy(out->data + out->size + cipher_header_size(mode), plain->data + done, size);
        assert_ok(cipher_encrypt_frame(cipher, out->data + out->size, size, &err));
        out->size += cipher_frame_size(mode, size);
    }
    cipher_free(cipher);
}

struct upload_request sample_request(const char *path, const struct buffer *file)
{
    return (struct upload_request){
        .run = "run", .version = "v", .path = path, .length = (int64_t)file->size};
}

int sample_upload(struct store *store, const struct upload_request *request,
                  const struct buffer *file, size_t end, uint64_t seed, bool *created,
                  struct error *err)
{
    struct upload_result result = {0};
    struct upload *upload = NULL;
    int rc = upload_begin(store, request, &upload, &result, err);

    for (size_t at = request->range_start, step; rc == 0 && at < end; at += step) {
        uint64_t most = (uint64_t)1 << check_random_below(&seed, 20);

        step = min_u64(1 + check_random_below(&seed, most), end - at);
        rc = upload_feed(upload, file->data + at, step, err);
    }
    if (rc == 0 && end == file->size)
        rc = upload_finish(upload, &result, err);
    if (created)
        *created = result.created;
    upload_close(upload);
    json_decref(result.body);
    return rc;
}

struct file_record *sample_record(struct store *store, const char *path)
{
    struct file_record *record;
    struct version_row version;
    struct arena arena = {0};
    enum version_via via;
    struct file_row row;
    struct error err;

    assert_ok(index_version_find(store->index, "run", "v", NULL, &version, &via, &err));
    assert_ok(index_file_find(store->index, version.seq, path, &arena, &row, &err));
    assert_ok(file_record_load(store->index, row.seq, &record, &err));
    arena_release(&arena);
    return record;
}

void sample_assert_original(struct store *store, const struct file_record *record,
                            const struct buffer *file)
{
    static uint8_t block[100003];
    struct file_reader reader;
    struct error err;

    assert_int_equal(record->bytes, file->size);
    file_reader_init(&reader, store, (struct bytes){0});
    for (size_t at = 0; at < file->size; at += sizeof block) {
        size_t size = min_u64(sizeof block, file->size - at);

        assert_ok(file_reader_original(&reader, record, at, block, size, &err));
        assert_true(memcmp(block, file->data + at, size) == 0);
    }
    file_reader_release(&reader);
}
