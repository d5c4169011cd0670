/* What a store mends and finds when nobody asks: ticks of the upkeep, on a clock that is moved. */
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "checkpoint/upkeep/upkeep.h"
#include "tests/faults/workload.h"
#include "tests/unit/check.h"
#include "tests/unit/storage/scratch.h"

static void tick_after(struct store *store, int64_t minutes)
{
    clock_shift_ms(minutes * 60 * 1000);
    upkeep_tick(store);
}

/* `job` names an object of the status whose last result has the field, or is NULL. */
static json_int_t figure(struct store *store, const char *job, const char *field)
{
    json_t *status = NULL, *value;
    struct error err;
    json_int_t number;

    assert_ok(upkeep_status(store, &status, &err));
    value = job ? json_object_get(json_object_get(status, job), "last") : status;
    value = json_object_get(value, field);
    number = json_is_array(value) ? (json_int_t)json_array_size(value) : json_integer_value(value);
    json_decref(status);
    return number;
}

static void test_deleted_bytes_go_and_rot_is_found(void **state)
{
    struct path data = scratch_new(), blobs = path_join(data.text, "blobs"), object;
    struct progress progress = {0};
    struct store *store = NULL;
    struct error err;
    int fd;

    (void)state;
    assert_ok(workload_open(data.text, false, &store, &err));
    assert_ok(workload_run(store, &progress, STEP_UPLOAD_TOP, &err));
    assert_ok(workload_run(store, &(struct progress){STEP_DELETE_OLD}, STEP_COLLECT, &err));
    tick_after(store, 0);
    assert_int_equal(scratch_count_files(blobs.text, NULL), 5);
    tick_after(store, 1);
    assert_int_equal(scratch_count_files(blobs.text, &object), 3);
    tick_after(store, 10);
    assert_int_equal(figure(store, "scrub", "checked_bytes"), figure(store, NULL, "stored_bytes"));

    fd = open(object.text, O_WRONLY);
    assert_int_equal(write(fd, "rot", 3), 3);
    close(fd);
    /* The rest between passes outlasts a restart. */
    store_close(store);
    assert_ok(workload_open(data.text, false, &store, &err));
    tick_after(store, 60);
    assert_int_equal(figure(store, NULL, "damaged_blobs"), 0);
    tick_after(store, 7 * 24 * 60);
    assert_int_equal(figure(store, NULL, "damaged_blobs"), 1);
    assert_int_equal(figure(store, "scrub", "damaged"), 1);
    store_close(store);
    scratch_remove(data.text);
}

static void test_setting_the_clock_stops_no_collection_and_expires_nothing(void **state)
{
    const int64_t day_ms = 24 * 60 * 60 * 1000;
    struct path data = scratch_new(), blobs = path_join(data.text, "blobs");
    struct progress progress = {0};
    struct store *store = NULL;
    struct error err;

    (void)state;
    assert_ok(workload_open(data.text, false, &store, &err));
    assert_ok(workload_run(store, &progress, STEP_COMMIT_NEW, &err));
    clock_step_ms(2 * day_ms);
    tick_after(store, 1);
    tick_after(store, 23 * 60);
    assert_int_equal(figure(store, NULL, "open_versions"), 1);
    tick_after(store, 60);
    assert_int_equal(figure(store, NULL, "open_versions"), 0);

    assert_ok(workload_run(store, &(struct progress){STEP_DELETE_OLD}, STEP_COLLECT, &err));
    clock_step_ms(-2 * day_ms);
    tick_after(store, 1);
    assert_int_equal(scratch_count_files(blobs.text, NULL), 0);
    store_close(store);
    scratch_remove(data.text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_deleted_bytes_go_and_rot_is_found),
        cmocka_unit_test(test_setting_the_clock_stops_no_collection_and_expires_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
