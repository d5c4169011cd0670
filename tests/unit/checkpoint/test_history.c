/* Scores, a run's history and a model's summary, with each allocation failing in turn. */
#include "tests/unit/check.h"

#include "base/fault.h"
#include "checkpoint/catalog/history.h"
#include "checkpoint/catalog/retention.h"
#include "checkpoint/catalog/scores.h"
#include "checkpoint/catalog/version.h"
#include "checkpoint/commit/commit.h"
#include "checkpoint/report/summary.h"
#include "tests/unit/checkpoint/upload_samples.h"

typedef int ask_fn(struct store *store, json_t **out, struct error *err);

static struct bytes text(const char *json)
{
    return (struct bytes){(const uint8_t *)json, strlen(json)};
}

static void commit(struct store *store, const char *name)
{
    struct commit_options options = {0};
    struct upload_request request;
    struct buffer file = {0};
    struct error err;

    sample_safetensors(&file, &(struct sample_tensor){1, 8}, 1);
    request = sample_request(NULL, &file);
    request.version = name;
    request.commit = &options;
    assert_ok(sample_upload(store, &request, &file, file.size, 1, NULL, &err));
    buffer_release(&file);
}

static int ask_scores(struct store *store, json_t **out, struct error *err)
{
    return scores_put(store, "run", "a", text("{\"loss\": 2, \"accuracy\": 1}"), out, err);
}

static int ask_policy(struct store *store, json_t **out, struct error *err)
{
    char etag[RETENTION_ETAG_SIZE];

    return retention_put(store, "run",
                         text("{\"keep_best\": {\"score\": \"loss\", \"mode\": \"min\"}}"), false,
                         (struct precondition){0}, out, etag, err);
}

static int ask_history(struct store *store, json_t **out, struct error *err)
{
    return history_list(store, "run", (struct page){.limit = 2}, out, err);
}

static int ask_summary(struct store *store, json_t **out, struct error *err)
{
    struct version *version = NULL;
    int rc = version_open(store, "run", "a", NULL, &version, err);

    if (rc == 0)
        rc = summary_report(version, NULL, out, err);
    version_close(version);
    return rc;
}

static void fail_each_allocation(struct store *store, ask_fn *ask)
{
    json_t *expected = NULL;
    bool faulted = true;
    struct error err;

    assert_ok(ask(store, &expected, &err));
    for (unsigned nth = 1; faulted; nth++) {
        json_t *got = NULL;
        int rc;

        fault_arm(FAULT_ALLOC, nth, false);
        rc = ask(store, &got, &err);
        faulted = fault_disarm();
        assert_true(faulted || (rc == 0 && nth > 1));
        assert_true(rc < 0 ? err.kind == ERROR_NO_MEMORY : json_equal(got, expected));
        json_decref(got);
    }
    json_decref(expected);
}

static void test_a_failed_allocation_gives_an_error_or_the_right_answer(void **state)
{
    commit(*state, "a");
    commit(*state, "b");
    commit(*state, "c");
    fail_each_allocation(*state, ask_scores);
    fail_each_allocation(*state, ask_policy);
    fail_each_allocation(*state, ask_history);
    fail_each_allocation(*state, ask_summary);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SAMPLE_TEST(test_a_failed_allocation_gives_an_error_or_the_right_answer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
