#include <stdio.h>

#include "base/fault.h"
#include "checkpoint/catalog/version.h"
#include "checkpoint/catalog/version_record.h"
#include "checkpoint/commit/commit.h"
#include "checkpoint/model/model.h"
#include "storage/index/commits.h"
#include "storage/index/rows.h"
#include "tests/unit/check.h"
#include "tests/unit/checkpoint/upload_samples.h"

#define STRATEGY                                                                                   \
    "{\"parallel_strategy_item\": {}, \"parallel_layout_item\": {\"t1\": {\"dev_matrix\": [2],"    \
    " \"tensor_map\": [-1, 0], \"field\": 0, \"opt_weight_shard_step\": 0,"                        \
    " \"opt_weight_shard_size\": 0}}}"

static const struct commit_options two_ranks = {.ranks = 2};

static void put_file(struct store *store, const char *path, struct buffer *file)
{
    struct upload_request request = sample_request(path, file);
    struct error err;

    assert_ok(sample_upload(store, &request, file, file->size, 1, NULL, &err));
    buffer_release(file);
}

static void put_text(struct store *store, const char *path, const char *text)
{
    struct buffer file = {0};
    struct error err;

    assert_ok(buffer_append_text(&file, text, &err));
    put_file(store, path, &file);
}

/* t1 is cut in two, t2 is a value, and t3 has another length on each rank. */
static void put_job(struct store *store)
{
    for (unsigned rank = 0; rank < 2; rank++) {
        struct sample_tensor tensors[] = {{1, 8}, {2, 1}, {3, 5 + rank}};
        struct buffer file = {0};
        char path[32];

        snprintf(path, sizeof path, "rank_%u/a.safetensors", rank);
        sample_safetensors(&file, tensors, 3);
        put_file(store, path, &file);
    }
    put_text(store, "strategy.json", STRATEGY);
    put_text(store, "rank_0/a.safetensors.index.json",
             "{\"weight_map\": {\"t1\": \"a.safetensors\"}}");
}

static int commit_job(struct store *store, struct error *err)
{
    struct commit_result result = {0};
    int rc = commit_open(store, "run", "v", &two_ranks, &result, err);

    commit_result_release(&result);
    return rc;
}

static int open_model(struct store *store, const char *from, const struct model **out,
                      struct error *err)
{
    struct version *version = NULL;
    int rc = version_open(store, "run", "v", NULL, &version, err);

    if (rc == 0)
        rc = model_open(version, NULL, from, out, err);
    version_close(version);
    return rc;
}

static void assert_length_of_t1(const struct model *model, uint64_t length)
{
    if (!model)
        check_fail("there is no model");
    assert_int_equal(model->tensor_count, 3);
    assert_int_equal(model_find(model, "t1")->tensor.shape.dims[1], length);
    assert_true(model_find(model, "t3")->differs);
    model_close(model);
}

static void test_a_proof_survives_every_failed_allocation(void **state)
{
    const struct commit_options dry = {.ranks = 2, .dry_run = true};
    bool faulted = true;
    unsigned nth;

    put_job(*state);
    for (nth = 1; faulted; nth++) {
        struct commit_result result = {0};
        struct error err = {0};
        int rc;

        fault_arm(FAULT_ALLOC, nth, false);
        rc = commit_open(*state, "run", "v", &dry, &result, &err);
        faulted = fault_disarm();
        /* Running short must never pass for an absent strategy, or for a fault of the files. */
        if (rc == 0)
            assert_string_equal(json_string_value(json_object_get(
                                    json_object_get(result.manifest, "source"), "kind")),
                                "mindspore");
        else if (!faulted || err.kind != ERROR_NO_MEMORY)
            check_fail("allocation %u: %s", nth, err.message);
        commit_result_release(&result);
    }
    assert_true(nth > 50);
}

static void test_a_load_survives_every_failed_allocation(void **state)
{
    const struct model *model = NULL;
    struct error err = {0};
    unsigned nth = 0;
    int rc = -1;

    put_job(*state);
    assert_ok(commit_job(*state, &err));
    while (rc < 0) {
        fault_arm(FAULT_ALLOC, ++nth, false);
        rc = open_model(*state, "replicated", &model, &err);
        if (!fault_disarm() && rc < 0)
            check_fail("%s", err.message);
        assert_true(rc == 0 || err.kind == ERROR_NO_MEMORY);
    }
    assert_true(nth > 10);
    assert_length_of_t1(model, 8);
    assert_ok(open_model(*state, "source", &model, &err));
    assert_length_of_t1(model, 16);
}

static void test_files_that_changed_since_the_proof_are_not_published(void **state)
{
    struct store *store = *state;
    struct name_status status;
    struct publication publication = {
        .row = &status.open, .id = "an id", .record = {(const uint8_t *)"x", 1}};
    struct version_row row;
    struct error err;

    put_text(store, "a.txt", "proven");
    assert_ok(index_commit_status(store->index, "run", "v", "", NULL, &status, &err));
    put_text(store, "b.txt", "late");
    assert_ok(index_commit_publish(store->index, &publication, &row, &err));
    assert_int_equal(row.seq, 0);

    assert_ok(index_commit_status(store->index, "run", "v", "", NULL, &status, &err));
    /* The second call stands for a transaction run again because its answer was lost. */
    for (int call = 0; call < 2; call++) {
        assert_ok(index_commit_publish(store->index, &publication, &row, &err));
        assert_true(row.seq && row.state == VERSION_COMMITTED && row.commit_order == 1);
    }
}

/* The new id keeps the cache from answering. */
static void rewrite_record(struct store *store, const struct buffer *record, const char *id)
{
    struct error err;

    assert_ok(rows_change(store->index, DB_WRITE, "UPDATE version_records SET record = $1",
                          DB_ARGS(DB_BLOB(record->data, record->size)), NULL, &err));
    assert_ok(rows_change(store->index, DB_WRITE, "UPDATE versions SET id = $1",
                          DB_ARGS(DB_TEXT(id)), NULL, &err));
}

static void test_a_version_that_would_be_read_otherwise_is_refused(void **state)
{
    struct store *store = *state;
    struct buffer stored = {0}, swapped = {0};
    struct model_source sources[2];
    struct version_record record;
    const struct model *model = NULL;
    struct name_status status;
    struct arena arena = {0};
    struct error err;

    put_job(store);
    assert_ok(commit_job(store, &err));
    assert_ok(index_commit_status(store->index, "run", "v", "", NULL, &status, &err));
    assert_ok(index_version_record(store->index, status.committed.seq, &stored, &err));
    rewrite_record(store, &stored, "sound");
    assert_ok(open_model(store, "source", &model, &err));
    assert_length_of_t1(model, 16);

    assert_ok(
        version_record_decode((struct bytes){stored.data, stored.size}, &arena, &record, &err));
    sources[0] = (struct model_source){.path = record.models->sources[1].path, .rank = 0};
    sources[1] = (struct model_source){.path = record.models->sources[0].path, .rank = 1};
    record.models->sources = sources;
    assert_ok(version_record_encode(&record, &swapped, &err));
    rewrite_record(store, &swapped, "swapped");
    assert_refused(open_model(store, "source", &model, &err), ERROR_DAMAGED, "fit together");

    stored.data[stored.size / 2] ^= 1;
    rewrite_record(store, &stored, "flipped");
    assert_refused(open_model(store, "source", &model, &err), ERROR_DAMAGED, "record");
    arena_release(&arena);
    buffer_release(&stored);
    buffer_release(&swapped);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SAMPLE_TEST(test_a_proof_survives_every_failed_allocation),
        SAMPLE_TEST(test_a_load_survives_every_failed_allocation),
        SAMPLE_TEST(test_files_that_changed_since_the_proof_are_not_published),
        SAMPLE_TEST(test_a_version_that_would_be_read_otherwise_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
