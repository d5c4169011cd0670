/* Fails the n-th I/O call or allocation of a store's life, and checks what is left.
 *
 * With no argument it takes a spread of the points, to stay quick. A stride of 1 takes them all. */
#include <stdio.h>

#include "base/checked.h"
#include "base/fault.h"
#include "tests/faults/injection.h"
#include "tests/faults/workload.h"
#include "tests/unit/check.h"
#include "tests/unit/storage/scratch.h"

struct plan {
    const char *name;
    enum fault_kind kind;
    bool lasting;
    bool warm; /* Otherwise most allocations are those of SQLite compiling statements. */
    unsigned long stride;
};

static unsigned long survived;

/* After a passing fault the process must carry on. After a lasting one it is restarted. */
static int recover(const char *folder, struct store **store, struct progress progress,
                   struct error *err)
{
    if (!*store && workload_open(folder, false, store, err) < 0)
        return error_wrap(err, "reopening");
    if (workload_verify(*store, progress, err) < 0)
        return error_wrap(err, "after the fault");
    if (workload_run(*store, &progress, STEP_COUNT, err) < 0 ||
        workload_verify(*store, progress, err) < 0)
        return error_wrap(err, "trying again");
    return workload_empty(*store, folder, err);
}

static bool is_truthful(const struct plan *plan, const struct error *err)
{
    /* SQLite reports a read that fails with EIO as a damaged file system. */
    if (plan->kind == FAULT_IO)
        return err->kind == ERROR_IO || err->kind == ERROR_DAMAGED;
    return err->kind == ERROR_NO_MEMORY;
}

/* Leaves an open, empty store whose statements are all prepared. */
static void warm_up(const char *folder, struct store **store)
{
    struct progress progress = {0};
    struct error err;

    if (!*store)
        assert_ok(workload_open(folder, false, store, &err));
    assert_ok(workload_run(*store, &progress, STEP_COUNT, &err));
    assert_ok(workload_empty(*store, folder, &err));
}

/* Returns whether the n-th point was reached. */
static bool try_point(const struct plan *plan, unsigned long nth, const char *folder,
                      struct store **store)
{
    struct progress progress = {0};
    struct error first = {0}, err;
    bool reached;
    int rc;

    fault_arm(plan->kind, nth, plan->lasting);
    rc = *store ? 0 : workload_open(folder, false, store, &first);
    if (rc == 0)
        rc = workload_run(*store, &progress, STEP_COUNT, &first);
    if (plan->lasting) {
        store_close(*store);
        *store = NULL;
    }
    reached = fault_disarm();
    if (rc < 0 && (!reached || !is_truthful(plan, &first)))
        check_fail("point %lu, step %d gave %s: %s", nth, progress.done,
                   error_code_text(first.code), first.message);
    if (recover(folder, store, progress, &err) < 0)
        check_fail("point %lu, step %d (%s): %s", nth, progress.done, first.message, err.message);
    return reached;
}

static void test_every_fault_is_survived(void **state)
{
    const struct plan *plan = *state;
    struct path root = scratch_new(), data = path_join(root.text, "data");
    struct store *store = NULL;
    unsigned long count = 0;

    for (bool reached = true; reached; count += reached) {
        if (plan->warm)
            warm_up(data.text, &store);
        reached = try_point(plan, 1 + count * plan->stride, data.text, &store);
        if (!plan->warm || !reached) {
            store_close(store);
            store = NULL;
            scratch_remove(data.text);
        }
    }
    scratch_remove(root.text);
    assert_true(count * plan->stride > 300);
    print_message("%s: %lu faults survived\n", plan->name, count);
    survived += count;
}

int main(int argc, char **argv)
{
    struct plan plans[] = {
        {"I/O from creation, once", FAULT_IO, false, false, 13},
        {"I/O from creation, lasting", FAULT_IO, true, false, 29},
        {"allocation in a running store, once", FAULT_ALLOC, false, true, 71},
        {"allocation in a running store, lasting", FAULT_ALLOC, true, true, 131},
        {"allocation from creation, once", FAULT_ALLOC, false, false, 1009},
        {"allocation from creation, lasting", FAULT_ALLOC, true, false, 1801},
    };
    struct CMUnitTest tests[COUNT_OF(plans)];
    int failed;

    for (size_t i = 0; i < COUNT_OF(plans); i++) {
        if (argc > 1)
            plans[i].stride = strtoul(argv[1], NULL, 10);
        if (plans[i].stride == 0)
            return fputs("usage: faults_failures [STRIDE [PLAN-GLOB]]\n", stderr), 2;
        tests[i] =
            (struct CMUnitTest){plans[i].name, test_every_fault_is_survived, NULL, NULL, &plans[i]};
    }
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    injection_install();
    failed = cmocka_run_group_tests(tests, NULL, NULL);
    printf("%lu faults survived in all\n", survived);
    return failed;
}
