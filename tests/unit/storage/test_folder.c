/* What can happen to the files of a data folder. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "storage/blobs/identify.h"
#include "storage/blobs/reader.h"
#include "storage/index/rows.h"
#include "storage/snapshot.h"
#include "tests/unit/storage/fixture.h"

static struct path inside(const struct fixture *fx, const char *name)
{
    return path_join(fx->data.text, name);
}

static void overwrite(struct path path, off_t offset, const char *text)
{
    int fd = open(path.text, O_WRONLY | O_CREAT, 0600);

    assert_int_equal(pwrite(fd, text, strlen(text), offset), strlen(text));
    close(fd);
}

static struct path only_object(const struct fixture *fx)
{
    struct path blobs = inside(fx, "blobs"), object;

    assert_int_equal(scratch_count_files(blobs.text, &object), 1);
    return object;
}

static void test_a_folder_serves_one_process(void **state)
{
    struct fixture *fx = *state;
    struct storage_options options = fx->options;
    struct storage *second = NULL;
    struct error err;

    assert_refused(storage_open(&options, &second, &err), ERROR_CONFLICT, "in use");
    options.read_only = true;
    assert_refused(storage_open(&options, &second, &err), ERROR_CONFLICT, "in use");
}

static void test_a_newer_format_is_refused(void **state)
{
    struct fixture *fx = *state;
    struct error err;

    fixture_sql(fx, "UPDATE settings SET value = '99' WHERE name = 'format'");
    assert_refused(fixture_reopen(fx, &err), ERROR_CONFLICT, "format 99, newer");
    overwrite(inside(fx, "FORMAT"), 0, "ckptd data folder, format 77\r\n");
    assert_refused(fixture_reopen(fx, &err), ERROR_CONFLICT, "format 77, newer");
}

static void test_a_lost_index_is_never_made_afresh(void **state)
{
    struct fixture *fx = *state;
    struct path index = inside(fx, "index.db"), stamp = inside(fx, "FORMAT");
    struct error err;

    fixture_store(fx, 1, LARGE);
    fixture_close(fx);
    overwrite(index, 0, "not a database any more");
    assert_refused(fixture_reopen(fx, &err), ERROR_DAMAGED, "index is damaged");
    assert_int_equal(truncate(index.text, 0), 0);
    assert_refused(fixture_reopen(fx, &err), ERROR_DAMAGED, "missing or empty");
    assert_int_equal(remove(index.text), 0);
    assert_refused(fixture_reopen(fx, &err), ERROR_DAMAGED, "missing or empty");
    assert_int_equal(remove(stamp.text), 0);
    assert_refused(fixture_reopen(fx, &err), ERROR_DAMAGED, "missing or empty");
    assert_int_equal(access(index.text, F_OK), -1);
    only_object(fx);
}

static void test_reading_only_creates_and_changes_nothing(void **state)
{
    struct fixture *fx = *state;
    struct holder holder = fixture_store(fx, 1, LARGE);
    struct error err;
    size_t files;

    fixture_close(fx);
    files = scratch_count_files(fx->data.text, NULL);
    fx->options.read_only = true;
    assert_ok(fixture_reopen(fx, &err));
    assert_ok(fixture_read(fx, 1, LARGE, &err));
    assert_refused(fixture_put(fx, holder, 2, LARGE, &err), ERROR_FORBIDDEN, "reading only");
    assert_refused(fixture_delete(fx, holder, &err), ERROR_FORBIDDEN, "reading only");
    assert_int_equal(scratch_count_files(fx->data.text, NULL), files);
    fx->options.data_dir = "/nonexistent/ckptd";
    assert_refused(fixture_reopen(fx, &err), ERROR_NOT_FOUND, "does not exist");
}

static void test_start_up_clears_its_own_scratch_files_only(void **state)
{
    struct fixture *fx = *state;
    struct path scratch = inside(fx, "ckptd-scratch-3"), other = inside(fx, "notes.txt");
    struct error err;

    overwrite(scratch, 0, "x");
    overwrite(other, 0, "x");
    assert_ok(fixture_reopen(fx, &err));
    assert_int_equal(access(scratch.text, F_OK), -1);
    assert_int_equal(access(other.text, F_OK), 0);
}

enum harm { FLIP, CUT, GROW, REMOVE, HARM_COUNT };

static void do_harm(struct fixture *fx, enum harm harm)
{
    struct path object = only_object(fx);

    clock_sleep_ms(15); /* A file's change time moves in ticks of up to 10 ms. */
    if (harm == FLIP || harm == GROW)
        overwrite(object, harm == FLIP ? LARGE / 2 : LARGE, "bad");
    else
        assert_int_equal(harm == CUT ? truncate(object.text, LARGE - 1) : remove(object.text), 0);
}

/* The blob was read just before, so the harm meets a cached, checked mapping. */
static void check_healing(struct fixture *fx, bool noticed_first)
{
    struct error err;

    fixture_store(fx, 1, LARGE);
    for (enum harm harm = FLIP; harm < HARM_COUNT; harm++) {
        assert_ok(fixture_read(fx, 1, LARGE, &err));
        do_harm(fx, harm);
        if (noticed_first)
            assert_refused(fixture_read(fx, 1, LARGE, &err), ERROR_DAMAGED, "heals it");
        assert_int_equal(fixture_sql(fx, "SELECT damaged FROM blobs"), noticed_first);
        fixture_store(fx, 1, LARGE);
        assert_ok(fixture_read(fx, 1, LARGE, &err));
        assert_int_equal(fixture_sql(fx, "SELECT damaged FROM blobs"), 0);
        assert_int_equal(fixture_freed(fx), 0);
    }
}

static void test_damage_is_refused_and_then_healed(void **state)
{
    check_healing(*state, true);
}

static void test_damage_that_nobody_noticed_is_no_match(void **state)
{
    check_healing(*state, false);
}

static void test_damage_inside_the_index_is_refused_and_healed(void **state)
{
    struct fixture *fx = *state;
    struct error err;

    fixture_store(fx, 1, SMALL);
    fixture_sql(fx, "UPDATE blob_data SET data = zeroblob(length(data))");
    assert_refused(fixture_read(fx, 1, SMALL, &err), ERROR_DAMAGED, "checksum");
    fixture_sql(fx, "UPDATE blobs SET damaged = 0");
    fixture_store(fx, 1, SMALL);
    assert_ok(fixture_read(fx, 1, SMALL, &err));
}

static void test_an_equal_checksum_alone_is_no_match(void **state)
{
    struct fixture *fx = *state;
    uint8_t *second = seeded_bytes(2, LARGE);
    struct digest digest, wanted = digest_of(second, LARGE);
    struct error err;
    uint64_t checksum;

    /* The cache vouches for the first blob while its row shows the checksum of the second. */
    fixture_store(fx, 1, LARGE);
    assert_ok(fixture_read(fx, 1, LARGE, &err));
    assert_ok(rows_change(storage_index(fx->storage), DB_WRITE, "UPDATE blobs SET checksum = $1",
                          DB_ARGS(DB_INT(checksum_of(second, LARGE))), NULL, &err));
    assert_ok(blob_identify(fx->storage, (struct bytes){second, LARGE}, &digest, &checksum, &err));
    assert_true(digest_equal(&digest, &wanted));
    free(second);
}

static void test_a_blob_that_comes_back_is_sound_again(void **state)
{
    struct fixture *fx = *state;
    struct path aside = inside(fx, "aside"), object;
    struct error err;

    fixture_store(fx, 1, LARGE);
    object = only_object(fx);
    assert_int_equal(rename(object.text, aside.text), 0);
    assert_refused(fixture_read(fx, 1, LARGE, &err), ERROR_DAMAGED, "missing");
    assert_int_equal(rename(aside.text, object.text), 0);
    assert_ok(fixture_read(fx, 1, LARGE, &err));
    assert_int_equal(fixture_sql(fx, "SELECT damaged FROM blobs"), 0);
}

static void test_a_snapshot_keeps_objects_until_it_closes(void **state)
{
    struct fixture *fx = *state;
    struct holder holder = fixture_store(fx, 1, LARGE);
    uint8_t *wanted = seeded_bytes(1, LARGE), *got = seeded_bytes(2, LARGE);
    struct snapshot *snapshot = NULL;
    struct error err;

    assert_ok(snapshot_open(fx->storage, NULL, &snapshot, &err));
    assert_ok(fixture_delete(fx, holder, &err));
    assert_int_equal(fixture_freed(fx), LARGE);
    assert_ok(snapshot_read(snapshot, 1, 0, got, LARGE, &err));
    assert_memory_equal(got, wanted, LARGE);
    snapshot_close(snapshot);
    fixture_freed(fx);
    assert_int_equal(fixture_count_objects(fx), 0);
    free(wanted);
    free(got);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(test_a_folder_serves_one_process),
        FIXTURE_TEST(test_a_newer_format_is_refused),
        FIXTURE_TEST(test_a_lost_index_is_never_made_afresh),
        FIXTURE_TEST(test_reading_only_creates_and_changes_nothing),
        FIXTURE_TEST(test_start_up_clears_its_own_scratch_files_only),
        FIXTURE_TEST(test_damage_is_refused_and_then_healed),
        FIXTURE_TEST(test_damage_that_nobody_noticed_is_no_match),
        FIXTURE_TEST(test_damage_inside_the_index_is_refused_and_healed),
        FIXTURE_TEST(test_an_equal_checksum_alone_is_no_match),
        FIXTURE_TEST(test_a_blob_that_comes_back_is_sound_again),
        FIXTURE_TEST(test_a_snapshot_keeps_objects_until_it_closes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
