/* Uploads whose body is a delta, when an allocation or the disk fails or the client leaves. */
#include <string.h>

#include "base/checked.h"
#include "base/endian.h"
#include "base/fault.h"
#include "checkpoint/catalog/version.h"
#include "checkpoint/report/report.h"
#include "storage/index/versions.h"
#include "tests/unit/check.h"
#include "tests/unit/checkpoint/upload_samples.h"

static const struct sample_tensor FEW[] = {{1, 9000}, {2, 300}, {3, 70000}};
static const char BASE_PATH[] = "model.safetensors";

static void add(struct buffer *body, const void *data, size_t size)
{
    struct error err;

    assert_ok(buffer_append(body, data, size, &err));
}

static void add_number(struct buffer *body, uint64_t value, size_t size)
{
    uint8_t bytes[8];

    endian_store_u64le(bytes, value);
    add(body, bytes, size);
}

static void store_base(struct store *store, struct buffer *file)
{
    struct upload_request request;
    struct error err;

    sample_safetensors(file, FEW, COUNT_OF(FEW));
    request = sample_request(NULL, file);
    request.run = "base";
    assert_ok(sample_upload(store, &request, file, file->size, 0, NULL, &err));
}

/* Changes the file's last byte, and describes it by a literal, many copies and a change. */
static void describe(struct buffer *file, struct buffer *body)
{
    enum { STEP = 1000, TAIL = 100 };
    size_t tail = file->size - TAIL;
    struct wide_checksum checksum;
    struct wide_hasher *hasher;
    struct error err;

    file->data[file->size - 1] ^= 1;
    add(body, "L", 1);
    add_number(body, tail % STEP, 8);
    add(body, file->data, tail % STEP);
    add(body, "F", 1);
    add_number(body, strlen(BASE_PATH), 4);
    add(body, BASE_PATH, strlen(BASE_PATH));
    for (size_t at = tail % STEP; at < tail; at += STEP) {
        add(body, "C", 1);
        add_number(body, at, 8);
        add_number(body, STEP, 8);
    }
    add(body, "X", 1);
    add_number(body, tail, 8);
    add_number(body, TAIL, 4);
    add(body, (uint8_t[]){1, 1, 0, 0, 0, 1, 0, 0, 0, TAIL - 1, file->data[file->size - 1]}, 11);
    assert_ok(wide_hasher_new(&hasher, &err));
    wide_hasher_add(hasher, file->data, file->size);
    checksum = wide_hasher_finish(hasher);
    wide_hasher_free(hasher);
    add(body, "E", 1);
    add(body, &checksum, sizeof checksum);
}

static struct upload_request delta_request(const struct buffer *body, const struct buffer *file)
{
    struct upload_request request = sample_request("a.safetensors", body);

    request.is_delta = true;
    request.delta_bytes = file->size;
    request.base_run = "base";
    request.base_reference = "v";
    return request;
}

static void fail_each_step(struct store *store, enum fault_kind kind, const struct buffer *body,
                           const struct buffer *file)
{
    struct upload_request request = delta_request(body, file);
    bool faulted = true;

    for (unsigned nth = 1; faulted; nth++) {
        struct file_record *record;
        struct error err = {0};
        int rc;

        fault_arm(kind, nth, false);
        rc = sample_upload(store, &request, body, body->size, nth, NULL, &err);
        faulted = fault_disarm();
        assert_true(faulted ? rc == 0 || err.kind >= ERROR_UNAVAILABLE || err.code == CODE_BAD_BASE
                            : rc == 0 && nth > 1);
        if (rc < 0)
            assert_ok(sample_upload(store, &request, body, body->size, 0, NULL, &err));
        record = sample_record(store, request.path);
        sample_assert_original(store, record, file);
        file_record_free(record);
        assert_ok(index_versions_delete(store->index, &(struct version_target){.run = "run"}, NULL,
                                        &err));
    }
}

static void test_a_delta_survives_any_fault(void **state)
{
    struct buffer file = {0}, body = {0};

    store_base(*state, &file);
    describe(&file, &body);
    fail_each_step(*state, FAULT_ALLOC, &body, &file);
    fail_each_step(*state, FAULT_IO, &body, &file);
    buffer_release(&file);
    buffer_release(&body);
}

static bool has_left(const void *context)
{
    (void)context;
    return true;
}

static void test_reading_the_base_stops_when_the_client_has_gone(void **state)
{
    struct buffer file = {0}, body = {0};
    struct upload_request request;
    struct error err;

    store_base(*state, &file);
    describe(&file, &body);
    request = delta_request(&body, &file);
    request.watch.is_abandoned = has_left;
    assert_int_equal(sample_upload(*state, &request, &body, body.size, 0, NULL, &err), -1);
    assert_non_null(strstr(err.message, "the client left"));
    buffer_release(&file);
    buffer_release(&body);
}

static void test_the_digests_are_whole_or_fail_for_any_allocation(void **state)
{
    struct buffer file = {0};
    struct version *version;
    struct error err;
    bool faulted = true;

    store_base(*state, &file);
    assert_ok(version_open(*state, "base", "v", NULL, &version, &err));
    for (unsigned nth = 1; faulted; nth++) {
        json_t *body = NULL;
        int rc;

        fault_arm(FAULT_ALLOC, nth, false);
        rc = report_file_digests(version, BASE_PATH, &body, &err);
        faulted = fault_disarm();
        assert_true(rc == 0 || (faulted && err.kind == ERROR_NO_MEMORY));
        /* The header, two large tensors, and the small one both alone and as a pack. */
        if (rc == 0)
            assert_int_equal(json_array_size(json_object_get(body, "parts")), 5);
        json_decref(body);
    }
    version_close(version);
    buffer_release(&file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SAMPLE_TEST(test_a_delta_survives_any_fault),
        SAMPLE_TEST(test_reading_the_base_stops_when_the_client_has_gone),
        SAMPLE_TEST(test_the_digests_are_whole_or_fail_for_any_allocation),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
