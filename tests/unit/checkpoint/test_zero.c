/* tests/service/test_zero.py judges the values. These tests fail each allocation in turn. */
#include <libdeflate.h>
#include <stdlib.h>

#include "base/fault.h"
#include "checkpoint/catalog/version.h"
#include "checkpoint/commit/commit.h"
#include "checkpoint/model/model.h"
#include "tests/unit/check.h"
#include "tests/unit/checkpoint/upload_samples.h"

enum { TAR_BLOCK = 512, TAR_SIZE_FIELD = 124, TAR_ROOM = 2 << 20, TENSORS = 15 };

extern const unsigned char zero_saves[];
extern const size_t zero_saves_size;

/* Uploads the fixture's files whose paths begin with `prefix`. */
static void put_files(struct store *store, const char *prefix)
{
    static char tar[TAR_ROOM];
    struct libdeflate_decompressor *gzip = libdeflate_alloc_decompressor();
    size_t size = 0;

    assert_int_equal(
        libdeflate_gzip_decompress(gzip, zero_saves, zero_saves_size, tar, sizeof tar, &size),
        LIBDEFLATE_SUCCESS);
    libdeflate_free_decompressor(gzip);
    for (const char *header = tar; header < tar + size; header += TAR_BLOCK) {
        struct buffer file = {0};
        struct error err;

        if (strncmp(header, prefix, strlen(prefix)) != 0)
            continue;
        assert_ok(buffer_append(&file, header + TAR_BLOCK,
                                strtoul(header + TAR_SIZE_FIELD, NULL, 8), &err));

        struct upload_request request = sample_request(header, &file);

        assert_ok(sample_upload(store, &request, &file, file.size, 1, NULL, &err));
        buffer_release(&file);
    }
}

static void check_proof(struct store *store)
{
    const struct commit_options dry = {.dry_run = true};
    bool faulted = true;
    unsigned nth;

    for (nth = 1; faulted; nth++) {
        struct commit_result result = {0};
        struct error err = {0};
        int rc;

        fault_arm(FAULT_ALLOC, nth, false);
        rc = commit_open(store, "run", "v", &dry, &result, &err);
        faulted = fault_disarm();
        /* Running short must never pass for a folder that cannot be read. */
        if (rc == 0)
            assert_int_equal(json_integer_value(json_object_get(result.manifest, "tensor_count")),
                             TENSORS);
        else if (!faulted || err.kind != ERROR_NO_MEMORY)
            check_fail("allocation %u: %s", nth, err.message);
        commit_result_release(&result);
    }
    assert_true(nth > 50);
}

static void test_the_proof_of_stage_2_survives_every_failed_allocation(void **state)
{
    put_files(*state, "stage2/");
    check_proof(*state);
}

static void test_the_proof_of_stage_3_survives_every_failed_allocation(void **state)
{
    put_files(*state, "stage3/global_step1/");
    check_proof(*state);
}

/* Commit leaves only the main model in the cache, so the other step is built from its record. */
static void test_a_described_model_survives_every_failed_allocation(void **state)
{
    struct commit_result result = {0};
    const struct model *model = NULL;
    struct version *version = NULL;
    struct error err = {0};
    unsigned nth = 0;

    put_files(*state, "stage3/");
    assert_ok(commit_open(*state, "run", "v", &(struct commit_options){0}, &result, &err));
    commit_result_release(&result);
    assert_ok(version_open(*state, "run", "v", NULL, &version, &err));
    for (int rc = -1; rc < 0;) {
        fault_arm(FAULT_ALLOC, ++nth, false);
        rc = model_open(version, "stage3/global_step1", NULL, &model, &err);
        if ((!fault_disarm() || err.kind != ERROR_NO_MEMORY) && rc < 0)
            check_fail("allocation %u: %s", nth, err.message);
    }
    assert_true(nth > 10);
    assert_int_equal(model->tensor_count, TENSORS);
    model_close(model);
    version_close(version);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SAMPLE_TEST(test_the_proof_of_stage_2_survives_every_failed_allocation),
        SAMPLE_TEST(test_the_proof_of_stage_3_survives_every_failed_allocation),
        SAMPLE_TEST(test_a_described_model_survives_every_failed_allocation),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
