#include "base/checked.h"
#include "base/metrics.h"
#include "storage/blobs/reader.h"
#include "storage/blobs/writer.h"
#include "tests/unit/storage/fixture.h"

static void append_in_random_parts(struct blob_writer *writer, struct blob_buffer **buffer,
                                   uint64_t seed, size_t size)
{
    uint8_t *bytes = seeded_bytes(seed, size);
    struct error err;

    for (size_t done = 0, part; done < size; done += part) {
        part = min_u64(size - done, check_random_below(&seed, 2U << check_random_below(&seed, 18)));
        assert_ok(blob_writer_append(writer, buffer, bytes + done, part, &err));
    }
    assert_int_equal(blob_buffer_size(*buffer), size);
    free(bytes);
}

static void check_every_size_comes_back(struct fixture *fx)
{
    static const size_t SIZES[] = {1,         BLOB_INLINE_SIZE - 1, BLOB_INLINE_SIZE,
                                   BLOB_SIZE, BLOB_SIZE - 1,        SMALL};
    struct blob_buffer *buffers[COUNT_OF(SIZES)] = {0};
    struct blob_writer *writer = NULL;
    struct holder holder;
    struct error err;
    size_t number = 0;

    assert_ok(fixture_new_holder(fx, &holder, &err));
    assert_ok(blob_writer_open(fx->storage, holder.file, &writer, &err));
    for (size_t i = 0; i < COUNT_OF(SIZES); i++)
        append_in_random_parts(writer, &buffers[i], i, SIZES[i]);
    for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
        assert_ok(blob_writer_submit(writer, &buffers[i], &number, &err));
        assert_int_equal(number, i);
    }
    assert_ok(blob_writer_flush(writer, &err));
    for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
        struct digest got = blob_writer_digest(writer, i), wanted = fixture_digest(i, SIZES[i]);

        assert_true(digest_equal(&got, &wanted));
    }
    blob_writer_close(writer);

    assert_ok(fixture_reopen(fx, &err));
    for (size_t i = 0; i < COUNT_OF(SIZES); i++)
        assert_ok(fixture_read(fx, i, SIZES[i], &err));
    assert_int_equal(fixture_count_objects(fx), 3);
}

static void test_every_size_comes_back(void **state)
{
    check_every_size_comes_back(*state);
}

static void test_writing_needs_no_room_in_the_budget(void **state)
{
    struct fixture *fx = *state;
    struct error err;

    assert_ok(budget_charge(fx->options.budget, 256 << 20, 0, &err));
    check_every_size_comes_back(fx);
    budget_refund(fx->options.budget, 256 << 20);
}

static void test_stalled_writers_hold_little_and_block_nobody(void **state)
{
    enum { STALLED = 128 };
    struct fixture *fx = *state;
    struct holder holder = fixture_store(fx, 0, SMALL);
    struct blob_writer *writers[STALLED];
    struct error err;

    for (size_t i = 0; i < STALLED; i++) {
        struct blob_buffer *buffer = NULL;

        assert_ok(blob_writer_open(fx->storage, holder.file, &writers[i], &err));
        append_in_random_parts(writers[i], &buffer, i, LARGE);
    }
    assert_in_range(budget_used(fx->options.budget), 1, 128 << 20);
    fixture_store(fx, 1, BLOB_SIZE);
    assert_ok(fixture_read(fx, 1, BLOB_SIZE, &err));
    for (size_t i = 0; i < STALLED; i++)
        blob_writer_close(writers[i]);
    assert_int_equal(budget_used(fx->options.budget), 0);
}

static void test_many_small_blobs_stay_cached_until_the_budget_is_wanted(void **state)
{
    enum { COUNT = 600, SIZE = BLOB_INLINE_SIZE - 1 };
    struct fixture *fx = *state;
    struct budget *budget = fx->options.budget;
    struct blob_writer *writer = NULL;
    struct holder holder;
    struct error err;

    assert_ok(fixture_new_holder(fx, &holder, &err));
    assert_ok(blob_writer_open(fx->storage, holder.file, &writer, &err));
    for (size_t i = 0; i < COUNT; i++) {
        uint8_t *bytes = seeded_bytes(i, SIZE);

        assert_ok(blob_writer_put(writer, bytes, SIZE, NULL, &err));
        free(bytes);
    }
    assert_ok(blob_writer_flush(writer, &err));
    blob_writer_close(writer);
    for (size_t i = 0; i < COUNT; i++)
        assert_ok(fixture_read(fx, i, SIZE, &err));

    /* From here on, only the cache has their bytes. */
    fixture_sql(fx, "DELETE FROM blob_data");
    for (size_t i = 0; i < COUNT; i++)
        assert_ok(fixture_read(fx, i, SIZE, &err));
    assert_in_range(budget_used(budget), 8 << 20, COUNT * SIZE);
    assert_ok(budget_charge(budget, budget_limit(budget), 0, &err));
    budget_refund(budget, budget_limit(budget));
    assert_refused(fixture_read(fx, COUNT - 1, SIZE, &err), ERROR_DAMAGED, "damaged");
}

static void test_equal_blobs_in_flight_are_written_once(void **state)
{
    struct fixture *fx = *state;
    uint64_t before = metrics_get(COUNTER_BLOBS_WRITTEN);
    uint8_t *bytes = seeded_bytes(7, LARGE);
    struct blob_writer *writer = NULL;
    struct holder holder;
    struct error err;

    assert_ok(fixture_new_holder(fx, &holder, &err));
    assert_ok(blob_writer_open(fx->storage, holder.file, &writer, &err));
    for (int i = 0; i < 40; i++)
        assert_ok(blob_writer_put(writer, bytes, i % 2 ? LARGE : SMALL, NULL, &err));
    assert_ok(blob_writer_flush(writer, &err));
    blob_writer_close(writer);
    fixture_store(fx, 7, LARGE);
    assert_int_equal(metrics_get(COUNTER_BLOBS_WRITTEN) - before, 2);
    assert_int_equal(fixture_stored_bytes(fx), LARGE + SMALL);
    assert_int_equal(fixture_count_objects(fx), 1);
    free(bytes);
}

static void test_a_writer_with_no_file_stores_nothing(void **state)
{
    struct fixture *fx = *state;
    struct error err;

    assert_ok(fixture_put(fx, (struct holder){0}, 1, LARGE, &err));
    assert_ok(fixture_put(fx, (struct holder){0}, 1, SMALL, &err));
    assert_int_equal(fixture_stored_bytes(fx), 0);
    assert_int_equal(fixture_count_objects(fx), 0);
}

static void test_a_deleted_version_takes_no_more_blobs(void **state)
{
    struct fixture *fx = *state;
    struct holder holder = fixture_store(fx, 1, LARGE);
    struct error err;

    assert_ok(fixture_delete(fx, holder, &err));
    assert_refused(fixture_put(fx, holder, 1, LARGE, &err), ERROR_CONFLICT, "deleted");
    assert_refused(fixture_put(fx, holder, 2, LARGE, &err), ERROR_CONFLICT, "deleted");
    assert_refused(fixture_put(fx, holder, 2, SMALL, &err), ERROR_CONFLICT, "deleted");
    assert_int_equal(fixture_count_objects(fx), 1);
}

static void test_the_cap_refuses_new_bytes_only(void **state)
{
    struct fixture *fx = *state;
    struct storage_space space;
    struct holder holder;
    struct error err;

    fx->options.max_bytes = LARGE + 10;
    assert_ok(fixture_reopen(fx, &err));
    holder = fixture_store(fx, 1, LARGE);
    assert_refused(fixture_put(fx, holder, 2, LARGE, &err), ERROR_NO_SPACE, "--max-bytes");
    assert_refused(fixture_put(fx, holder, 2, 11, &err), ERROR_NO_SPACE, "--max-bytes");
    assert_ok(fixture_put(fx, holder, 2, 10, &err));
    assert_ok(fixture_put(fx, holder, 1, LARGE, &err));
    assert_ok(storage_space(fx->storage, &space, &err));
    assert_int_equal(space.free_bytes, 0);
    assert_int_equal(fixture_count_objects(fx), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(test_every_size_comes_back),
        FIXTURE_TEST(test_writing_needs_no_room_in_the_budget),
        FIXTURE_TEST(test_stalled_writers_hold_little_and_block_nobody),
        FIXTURE_TEST(test_many_small_blobs_stay_cached_until_the_budget_is_wanted),
        FIXTURE_TEST(test_equal_blobs_in_flight_are_written_once),
        FIXTURE_TEST(test_a_writer_with_no_file_stores_nothing),
        FIXTURE_TEST(test_a_deleted_version_takes_no_more_blobs),
        FIXTURE_TEST(test_the_cap_refuses_new_bytes_only),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
