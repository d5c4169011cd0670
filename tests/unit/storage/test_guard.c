/* One test alone: cmocka puts its own SIGBUS handler back between tests. */
#include <unistd.h>

#include "storage/blobs/reader.h"
#include "tests/unit/storage/fixture.h"

static void test_a_file_cut_under_its_reader_fails_one_read(void **state)
{
    struct fixture *fx = *state;
    struct path blobs = path_join(fx->data.text, "blobs"), object;
    struct digest digest = fixture_digest(1, LARGE);
    uint8_t *copy = seeded_bytes(2, LARGE);
    struct blob *blob = NULL;
    struct error err;

    fixture_store(fx, 1, LARGE);
    assert_ok(blob_open(fx->storage, &digest, &blob, &err));
    assert_int_equal(scratch_count_files(blobs.text, &object), 1);
    assert_int_equal(truncate(object.text, 4096), 0);
    for (int i = 0; i < 3; i++)
        assert_refused(blob_guarded_copy(copy, blob_bytes(blob).data, LARGE, &err), ERROR_DAMAGED,
                       "was cut");
    fixture_store(fx, 1, LARGE);
    assert_ok(fixture_read(fx, 1, LARGE, &err));
    blob_close(blob);
    free(copy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(test_a_file_cut_under_its_reader_fails_one_read),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
