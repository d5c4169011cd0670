/* Uploads that are cut off, overtaken, or meet a failing allocation or disk. */
#include <stdio.h>

#include "base/checked.h"
#include "base/fault.h"
#include "checkpoint/catalog/cleanup_queue.h"
#include "checkpoint/commit/commit.h"
#include "checkpoint/upkeep/collect.h"
#include "formats/tar/tar.h"
#include "storage/index/files.h"
#include "storage/index/versions.h"
#include "storage/storage.h"
#include "tests/unit/check.h"
#include "tests/unit/checkpoint/upload_samples.h"

static const struct sample_tensor TENSORS[] = {{1, 9000}, {2, 30},     {3, FILE_BLOB_SIZE + 70000},
                                               {4, 2000}, {5, 100000}, {6, 1}};
static const struct sample_tensor FEW[] = {{1, 9000}, {2, 30}, {3, 70000}};

/* The durable bytes of the version's unfinished file; 0 if it has none. */
static uint64_t received_bytes(struct store *store)
{
    struct version_row version;
    struct arena arena = {0};
    struct file_row *rows;
    enum version_via via;
    uint64_t received = 0;
    struct error err;
    size_t count;

    if (index_version_find(store->index, "run", "v", NULL, &version, &via, &err) < 0) {
        assert_int_equal(err.kind, ERROR_NOT_FOUND);
        return 0;
    }
    assert_ok(index_files_list(store->index, version.seq, &arena, &rows, &count, &err));
    for (size_t i = 0; i < count; i++)
        received += rows[i].state == FILE_WHOLE ? 0 : rows[i].received;
    arena_release(&arena);
    return received;
}

static struct upload_request continuation(struct upload_request request, uint64_t start)
{
    request.has_range = true;
    request.range_start = start;
    request.range_total = (uint64_t)request.length;
    request.length -= (int64_t)start;
    return request;
}

static void collect(struct store *store)
{
    struct error err;
    uint64_t freed;

    assert_ok(collect_run(store, false, &freed, &err));
}

static void assert_stored(struct store *store, const char *path, const struct buffer *file)
{
    struct file_record *record = sample_record(store, path);

    sample_assert_original(store, record, file);
    file_record_free(record);
}

static void delete_run(struct store *store)
{
    struct error err;

    if (index_versions_delete(store->index, &(struct version_target){.run = "run"}, NULL, &err) < 0)
        assert_int_equal(err.kind, ERROR_NOT_FOUND);
}

static void cut_and_continue(struct store *store, const struct upload_request *whole,
                             const struct buffer *file, uint64_t seed)
{
    struct upload_request request;
    uint64_t start = 0, most = 0;
    struct error err;
    bool created;

    for (int cut = 0; cut < 3; cut++) {
        size_t end = start + check_random_below(&seed, file->size - start);
        uint64_t received;

        most = max_u64(most, end);
        request = continuation(*whole, start);
        assert_ok(sample_upload(store, &request, file, end, seed, NULL, &err));
        collect(store);
        received = received_bytes(store);
        /* Only what is needed to tell the format, or a record's header, may be held back. */
        assert_in_range(received, end < 8192 ? 0 : end - 64, most);
        received = file_resume_point(received);
        start = received - check_random_below(&seed, min_u64(received, 1000) + 1);
    }
    request = continuation(*whole, start);
    assert_ok(sample_upload(store, &request, file, file->size, seed, &created, &err));
    assert_true(created);
    collect(store);
    assert_stored(store, whole->path, file);
    /* An unbroken upload of the same bytes is a mere repeat. */
    assert_ok(sample_upload(store, whole, file, file->size, seed, &created, &err));
    assert_false(created);
    delete_run(store);
}

static void test_an_upload_continues_after_any_cut(void **state)
{
    const char *paths[] = {"a.ckpt", "b.safetensors", "sealed.ckpt", "other.bin"};
    struct bytes key = {(const uint8_t *)"sixteen byte key", 16};
    struct buffer files[4] = {{0}};

    sample_ckpt(&files[0], TENSORS, COUNT_OF(TENSORS), 300000);
    sample_safetensors(&files[1], TENSORS, COUNT_OF(TENSORS));
    sample_encrypt(&files[2], &files[0], CIPHER_AES_GCM, key, 1 << 20);
    sample_ckpt(&files[3], TENSORS, COUNT_OF(TENSORS), SIZE_MAX);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        struct upload_request request = sample_request(paths[i], &files[i]);

        request.key = key;
        for (uint64_t seed = 0; seed < 3; seed++)
            cut_and_continue(*state, &request, &files[i], 10 * i + seed);
        buffer_release(&files[i]);
    }
}

static void test_a_newer_request_ends_the_older_one(void **state)
{
    struct buffer older = {0}, newer = {0};
    struct upload_result result = {0};
    struct upload_request request;
    struct upload *upload;
    struct error err;

    sample_ckpt(&older, FEW, 3, SIZE_MAX);
    sample_ckpt(&newer, FEW, 2, SIZE_MAX);
    request = sample_request("a.ckpt", &older);
    assert_ok(upload_begin(*state, &request, &upload, &result, &err));
    assert_ok(upload_feed(upload, older.data, older.size, &err));

    request = sample_request("a.ckpt", &newer);
    assert_ok(sample_upload(*state, &request, &newer, newer.size, 0, NULL, &err));
    assert_int_equal(upload_finish(upload, &result, &err), -1);
    assert_int_equal(err.code, CODE_UPLOAD_ENDED);
    upload_close(upload);
    collect(*state);
    assert_stored(*state, "a.ckpt", &newer);
    buffer_release(&older);
    buffer_release(&newer);
}

static int try_commit(struct store *store, struct error *err)
{
    struct commit_result result = {0};
    int rc = commit_open(store, "run", "v", &(struct commit_options){0}, &result, err);

    commit_result_release(&result);
    return rc;
}

static void test_a_failed_clean_up_does_not_block_the_commit(void **state)
{
    struct buffer file = {0};
    struct upload_result result = {0};
    struct upload_request request;
    struct upload *upload;
    struct error err;

    sample_ckpt(&file, FEW, COUNT_OF(FEW), SIZE_MAX);
    request = sample_request("a.ckpt", &file);
    assert_ok(sample_upload(*state, &request, &file, file.size, 0, NULL, &err));
    assert_ok(upload_begin(*state, &request, &upload, &result, &err));
    fault_arm(FAULT_ALLOC, 1, true);
    upload_close(upload);
    assert_int_equal(cleanup_queue_retry(*state, &err), -1);
    assert_true(fault_disarm());

    assert_ok(try_commit(*state, &err));
    assert_stored(*state, "a.ckpt", &file);
    buffer_release(&file);
}

/* Fails each step in turn. Whatever happened, sending the body again must give the file, and
 * deleting the run must give all space back. */
static void fail_each_step(struct store *store, enum fault_kind kind, struct upload_request request,
                           const struct buffer *body, const struct buffer *file, size_t start)
{
    struct upload_request tried =
        request.path ? continuation(request, file_resume_point(start)) : request;
    bool faulted = true;

    for (unsigned nth = 1; faulted; nth++) {
        struct storage_space space;
        struct error err = {0};
        int rc;

        if (start > 0)
            assert_ok(sample_upload(store, &request, body, start + 100, 0, NULL, &err));
        fault_arm(kind, nth, false);
        rc = sample_upload(store, &tried, body, body->size, 0, NULL, &err);
        faulted = fault_disarm();
        assert_true(faulted ? rc == 0 || err.kind >= ERROR_UNAVAILABLE : rc == 0 && nth > 1);
        if (rc < 0)
            assert_ok(sample_upload(store, &request, body, body->size, 0, NULL, &err));
        assert_stored(store, "a.ckpt", file);
        delete_run(store);
        collect(store);
        assert_ok(storage_space(store->storage, &space, &err));
        if (kind == FAULT_ALLOC && space.stored_bytes != 0)
            check_fail("fault %u left %zu bytes", nth, (size_t)space.stored_bytes);
    }
}

static void test_a_continued_upload_survives_any_fault(void **state)
{
    struct buffer file = {0};

    sample_ckpt(&file, FEW, COUNT_OF(FEW), SIZE_MAX);
    fail_each_step(*state, FAULT_ALLOC, sample_request("a.ckpt", &file), &file, &file, 9500);
    fail_each_step(*state, FAULT_IO, sample_request("a.ckpt", &file), &file, &file, 9500);
    buffer_release(&file);
}

static void add_member(struct buffer *tar, const char *path, const void *data, size_t size)
{
    struct error err;

    assert_ok(tar_header(tar, path, size, 0, 0644, &err));
    assert_ok(buffer_append(tar, data, size, &err));
    assert_ok(buffer_append_fill(tar, 0, tar_padding(size), &err));
}

static void test_a_tar_survives_any_fault(void **state)
{
    struct buffer file = {0}, tar = {0};
    struct error err;

    sample_ckpt(&file, FEW, COUNT_OF(FEW), SIZE_MAX);
    add_member(&tar, "notes/a.txt", "kept", 4);
    add_member(&tar, "a.ckpt", file.data, file.size);
    assert_ok(buffer_append_fill(&tar, 0, TAR_END_SIZE, &err));
    fail_each_step(*state, FAULT_ALLOC, sample_request(NULL, &tar), &tar, &file, 0);
    fail_each_step(*state, FAULT_IO, sample_request(NULL, &tar), &tar, &file, 0);
    buffer_release(&file);
    buffer_release(&tar);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SAMPLE_TEST(test_an_upload_continues_after_any_cut),
        SAMPLE_TEST(test_a_newer_request_ends_the_older_one),
        SAMPLE_TEST(test_a_failed_clean_up_does_not_block_the_commit),
        SAMPLE_TEST(test_a_continued_upload_survives_any_fault),
        SAMPLE_TEST(test_a_tar_survives_any_fault),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
