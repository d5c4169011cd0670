/* When compression runs by itself, with the clock moved by hand. */
#include "tests/unit/check.h"

#include "base/clock.h"
#include "checkpoint/commit/commit.h"
#include "checkpoint/upkeep/upkeep.h"
#include "storage/snapshot.h"
#include "storage/storage.h"
#include "tests/unit/checkpoint/upload_samples.h"

enum { MINUTE_MS = 60 * 1000, SIZE = 100000 };

/* A tensor that is all one byte, which shrinks to almost nothing. */
static void commit(struct store *store, const char *name)
{
    struct commit_options options = {0};
    struct upload_request request;
    struct buffer file = {0};
    struct error err;

    sample_safetensors(&file, &(struct sample_tensor){1, SIZE}, 1);
    memset(file.data + file.size - SIZE, name[0], SIZE);
    request = sample_request(NULL, &file);
    request.version = name;
    request.commit = &options;
    assert_ok(sample_upload(store, &request, &file, file.size, 1, NULL, &err));
    buffer_release(&file);
}

static bool has_passed_since(struct store *store, const char *time)
{
    json_t *status = NULL;
    const char *started_at = "";
    struct error err;
    bool passed;

    assert_ok(upkeep_status(store, &status, &err));
    (void)json_unpack(status, "{s:{s:{s:s}}}", "compression", "last", "started_at", &started_at);
    passed = strcmp(started_at, time) > 0;
    json_decref(status);
    return passed;
}

/* How many of the versions are compressed once that much time has gone by. */
static uint64_t compressed_after(struct store *store, int minutes)
{
    char before[CLOCK_TEXT_SIZE];
    struct storage_space space;
    struct error err;

    clock_text(clock_now_ms() + MINUTE_MS, before);
    clock_shift_ms((int64_t)minutes * MINUTE_MS);
    while (!has_passed_since(store, before)) {
        upkeep_tick(store);
        clock_sleep_ms(5);
        clock_shift_ms(10);
    }
    assert_ok(storage_space(store->storage, &space, &err));
    return (space.saved_by_planes + space.saved_by_differences + SIZE / 2) / SIZE;
}

static void test_a_version_is_left_alone_for_five_minutes_and_while_it_is_the_newest(void **state)
{
    commit(*state, "a");
    commit(*state, "b");
    assert_int_equal(compressed_after(*state, 3), 0);
    commit(*state, "c");
    commit(*state, "d");
    assert_int_equal(compressed_after(*state, 3), 2);
    assert_int_equal(compressed_after(*state, 3), 3);
    assert_int_equal(compressed_after(*state, 60), 3);
    commit(*state, "e");
    assert_int_equal(compressed_after(*state, 2), 4);
}

static void test_it_waits_while_a_backup_keeps_the_raw_objects(void **state)
{
    struct store *store = *state;
    struct snapshot *snapshot = NULL;
    struct error err;

    commit(store, "a");
    commit(store, "b");
    assert_ok(snapshot_open(store->storage, NULL, &snapshot, &err));
    assert_int_equal(compressed_after(store, 6), 0);
    snapshot_close(snapshot);
    assert_int_equal(compressed_after(store, 11), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SAMPLE_TEST(test_a_version_is_left_alone_for_five_minutes_and_while_it_is_the_newest),
        SAMPLE_TEST(test_it_waits_while_a_backup_keeps_the_raw_objects),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
