#include "base/clock.h"
#include "storage/blobs/writer.h"
#include "storage/collector.h"
#include "storage/lease.h"
#include "storage/parts.h"
#include "tests/unit/storage/fixture.h"

static void test_a_blob_goes_with_its_last_user(void **state)
{
    struct fixture *fx = *state;
    struct holder first = fixture_store(fx, 1, LARGE), second = fixture_store(fx, 1, LARGE);
    struct error err;

    assert_ok(fixture_put(fx, first, 2, SMALL, &err));
    assert_ok(fixture_delete(fx, first, &err));
    assert_int_equal(fixture_freed(fx), SMALL);
    assert_ok(fixture_read(fx, 1, LARGE, &err));
    fixture_sql(fx, "UPDATE files SET state = 3");
    assert_int_equal(fixture_freed(fx), LARGE);
    assert_int_equal(fixture_count_objects(fx), 0);
    assert_int_equal(fixture_sql(fx, "SELECT CAST(SUM(seq) AS BIGINT) FROM versions"),
                     second.version);
}

static void test_more_garbage_than_one_batch_is_all_collected(void **state)
{
    struct fixture *fx = *state;
    struct error err;

    for (uint64_t count = 255; count <= 258; count++) {
        struct blob_writer *writer = NULL;
        struct holder holder;

        assert_ok(fixture_new_holder(fx, &holder, &err));
        assert_ok(blob_writer_open(fx->storage, holder.file, &writer, &err));
        for (uint64_t i = 0; i < count; i++)
            assert_ok(blob_writer_put(writer, (uint64_t[]){count, i}, 16, NULL, &err));
        assert_ok(blob_writer_flush(writer, &err));
        blob_writer_close(writer);
        assert_ok(fixture_delete(fx, holder, &err));
    }
    assert_int_equal(fixture_freed(fx), (255 + 256 + 257 + 258) * 16);
    assert_int_equal(fixture_sql(fx, "SELECT COUNT(*) FROM versions"), 0);
}

static void test_a_lease_keeps_a_deleted_version(void **state)
{
    struct fixture *fx = *state;
    struct holder holder = fixture_store(fx, 1, LARGE), other = fixture_store(fx, 1, LARGE);
    struct lease *lease = NULL, *late = NULL;
    struct error err;

    assert_ok(lease_take(fx->storage, holder.version, &lease, &err));
    assert_ok(fixture_delete(fx, holder, &err));
    assert_ok(fixture_delete(fx, other, &err));
    assert_refused(lease_take(fx->storage, holder.version, &late, &err), ERROR_NOT_FOUND,
                   "deleted");
    assert_int_equal(fixture_freed(fx), 0);
    assert_ok(fixture_read(fx, 1, LARGE, &err));
    lease_release(lease);
    assert_int_equal(fixture_freed(fx), LARGE);
}

static void test_another_process_s_lease_counts_until_it_expires(void **state)
{
    struct fixture *fx = *state;
    struct error err;

    assert_ok(fixture_delete(fx, fixture_store(fx, 1, LARGE), &err));
    fixture_sql(fx, "INSERT INTO leases SELECT 'other', seq, 9000000000000000 FROM versions");
    assert_int_equal(fixture_freed(fx), 0);
    fixture_sql(fx, "UPDATE leases SET expires_at = 1");
    assert_int_equal(fixture_freed(fx), LARGE);
}

static void plant_object(struct fixture *fx, const char *store_id)
{
    struct object_store *objects = fx->storage->objects;
    struct digest digest = fixture_digest(1, LARGE);
    uint8_t *bytes = seeded_bytes(1, LARGE);
    struct object_write write = {0};
    struct error err;

    assert_ok(object_key_new(5, &digest, store_id, write.key, &err));
    assert_ok(objects->ops->put(objects, &write, (struct bytes){bytes, LARGE}, &err));
    free(bytes);
    if (objects->ops->sync)
        assert_ok(objects->ops->sync(objects, &write, &err));
}

static void test_the_sweep_takes_only_this_store_s_orphans(void **state)
{
    struct fixture *fx = *state;
    struct error err;

    fixture_store(fx, 1, LARGE);
    plant_object(fx, fx->storage->store_id);
    plant_object(fx, fx->storage->store_id[0] == '0' ? "11111111" : "00000000");
    /* A young orphan may be another replica's upload. */
    fixture_freed(fx);
    assert_int_equal(fixture_count_objects(fx), fx->storage->cluster ? 3 : 2);
    clock_shift_ms(CLUSTER_GRACE_MS + 60000);
    fixture_freed(fx);
    clock_shift_ms(-CLUSTER_GRACE_MS - 60000);
    assert_int_equal(fixture_count_objects(fx), 2);
    assert_ok(fixture_read(fx, 1, LARGE, &err));
}

static void test_a_dead_process_s_uploads_are_settled(void **state)
{
    struct fixture *fx = *state;
    struct error err;

    for (uint64_t seed = 1; seed <= 3; seed++)
        fixture_store(fx, seed, LARGE);
    fixture_sql(fx, "UPDATE files SET bytes = -1 WHERE seq = 2");
    fixture_sql(fx, "UPDATE versions SET state = 0 WHERE seq = 3");
    assert_int_equal(fixture_freed(fx), 0);
    assert_ok(fixture_reopen(fx, &err));
    assert_int_equal(fixture_freed(fx), 2 * LARGE);
    assert_int_equal(fixture_sql(fx, "SELECT state FROM files WHERE seq = 1"), 1);
    assert_ok(fixture_read(fx, 1, LARGE, &err));
}

static void test_a_write_puts_off_expiry(void **state)
{
    struct fixture *fx = *state;
    struct holder busy = fixture_store(fx, 1, SMALL);
    int64_t expired = 0;
    struct error err;

    fixture_store(fx, 2, LARGE);
    clock_shift_ms(20000);
    assert_ok(fixture_put(fx, busy, 1, SMALL, &err));
    assert_ok(collector_expire(fx->storage, clock_now_ms() - 10000, &expired, &err));
    clock_shift_ms(-20000);
    assert_int_equal(expired, 1);
    assert_int_equal(fixture_freed(fx), LARGE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(test_a_blob_goes_with_its_last_user),
        FIXTURE_TEST(test_more_garbage_than_one_batch_is_all_collected),
        FIXTURE_TEST(test_a_lease_keeps_a_deleted_version),
        FIXTURE_TEST(test_another_process_s_lease_counts_until_it_expires),
        FIXTURE_TEST(test_the_sweep_takes_only_this_store_s_orphans),
        FIXTURE_TEST(test_a_dead_process_s_uploads_are_settled),
        FIXTURE_TEST(test_a_write_puts_off_expiry),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
