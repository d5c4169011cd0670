/* Cuts the power before every sync and after every acknowledgement of a store's life, and opens
 * what is left. Then it takes each kind of sync out, to show that the test would notice. */
#include <stdio.h>

#include "base/checked.h"
#include "storage/storage.h"
#include "tests/faults/platter.h"
#include "tests/faults/workload.h"
#include "tests/unit/check.h"
#include "tests/unit/storage/scratch.h"

enum { MAX_CUTS = 256 };

/* The model calls back with no context. */
static struct {
    struct path images;
    struct progress progress, at_cut[MAX_CUTS];
    size_t cut_count;
} trial;

static struct path image_path(size_t cut, enum outage outage)
{
    char name[32];

    snprintf(name, sizeof name, "%zu-%d", cut, outage);
    return path_join(trial.images.text, name);
}

static void cut_power(void)
{
    if (trial.cut_count == MAX_CUTS)
        abort();
    for (enum outage outage = 0; outage < OUTAGE_COUNT; outage++) {
        struct path image = image_path(trial.cut_count, outage);

        platter_image(outage, image.text);
    }
    trial.at_cut[trial.cut_count++] = trial.progress;
}

static void live(const char *ignored, enum step end)
{
    struct path root = scratch_new(), data = path_join(root.text, "data");
    struct store *store = NULL;
    struct storage_space space;
    struct error err;

    trial.images = scratch_new();
    trial.progress = (struct progress){0};
    trial.cut_count = 0;
    platter_begin(root.text, ignored, cut_power);
    assert_ok(workload_open(data.text, false, &store, &err));
    while (trial.progress.done < end) {
        assert_ok(workload_run(store, &trial.progress, trial.progress.done + 1, &err));
        cut_power();
        assert_ok(storage_space(store->storage, &space, &err));
        assert_true(trial.progress.done <= STEP_COMPRESS ||
                    (space.saved_by_planes && space.saved_by_casts));
        assert_int_equal(space.saved_by_differences > 0, trial.progress.done > STEP_COMPRESS &&
                                                             trial.progress.done <= STEP_DROP_BASE);
    }
    store_close(store);
    cut_power();
    assert_int_equal(platter_end() > 0, ignored != NULL);
    scratch_remove(root.text);
}

static int recover(const char *image, struct progress progress, struct error *err)
{
    struct path data = path_join(image, "data");
    struct store *store = NULL;
    int rc = -1;

    if (workload_open(data.text, false, &store, err) == 0 &&
        workload_verify(store, progress, err) == 0 &&
        workload_run(store, &progress, STEP_COUNT, err) == 0 &&
        workload_verify(store, progress, err) == 0)
        rc = workload_empty(store, data.text, err);
    store_close(store);
    return rc;
}

static int recover_all(struct error *err)
{
    int rc = 0;

    for (size_t cut = 0; rc == 0 && cut < trial.cut_count; cut++) {
        for (enum outage outage = 0; rc == 0 && outage < OUTAGE_COUNT; outage++) {
            struct path image = image_path(cut, outage);

            if (recover(image.text, trial.at_cut[cut], err) < 0)
                rc = error_wrap(err, "cut %zu of kind %d, after %d steps", cut, outage,
                                trial.at_cut[cut].done);
        }
    }
    scratch_remove(trial.images.text);
    return rc;
}

static void test_no_power_cut_breaks_a_promise(void **state)
{
    struct error err;

    (void)state;
    live(NULL, STEP_COUNT);
    assert_ok(recover_all(&err));
    print_message("%zu power cuts survived\n", trial.cut_count * OUTAGE_COUNT);
}

static void test_each_kind_of_sync_is_needed(void **state)
{
    static const char *const SYNCS[] = {
        "",                      /* The folder that holds the data folder. */
        "/data",                 /* The data folder. */
        "/data/ckptd-scratch-*", /* The format stamp, before it is renamed. */
        "/data/blobs",           /* The folder of shelves. */
        "/data/blobs/*",         /* A shelf. */
        "/data/blobs/*/*",       /* An object. */
        "/data/index.db-wal",    /* A transaction. */
        "/data/index.db",        /* A checkpoint of the log. */
    };
    struct error err;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(SYNCS); i++) {
        live(SYNCS[i], STEP_UPLOAD_TOP);
        if (recover_all(&err) == 0)
            check_fail("nothing was lost without the syncs of \"%s\"", SYNCS[i]);
        print_message("without \"%s\": %.200s\n", SYNCS[i], err.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_no_power_cut_breaks_a_promise),
        cmocka_unit_test(test_each_kind_of_sync_is_needed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
