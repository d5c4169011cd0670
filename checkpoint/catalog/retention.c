#include "checkpoint/catalog/retention.h"

#include <string.h>

#include "base/checked.h"
#include "base/json.h"
#include "base/log.h"
#include "base/metrics.h"
#include "checkpoint/catalog/retention_choice.h"
#include "checkpoint/catalog/retention_policy.h"
#include "storage/index/retention.h"
#include "storage/reads.h"
#include "storage/soundness.h"

static json_t *describe_preview(const struct retention_policy *policy,
                                const struct retention_outcome *outcome)
{
    json_t *names = json_array();

    for (size_t i = 0; i < outcome->count; i++) {
        if (!outcome->commits[i].kept)
            json_push(&names, json_string(outcome->commits[i].row.name));
    }

    json_t *reply = retention_policy_json(policy);

    json_put(&reply, "would_delete", names);
    json_put(&reply, "freed_bytes", json_integer((json_int_t)outcome->freed_bytes));
    return reply;
}

static int check_stored(struct store *store, const char *run, struct precondition precondition,
                        struct error *err)
{
    struct retention_policy stored;

    if (index_retention_get(store->index, run, &stored, err) < 0)
        return -1;
    return retention_policy_check(&stored, run, precondition, err);
}

int retention_put(struct store *store, const char *run, struct bytes body, bool dry_run,
                  struct precondition precondition, json_t **out, char etag[RETENTION_ETAG_SIZE],
                  struct error *err)
{
    struct retention_policy policy = {0};
    struct retention_outcome outcome;
    struct arena arena = {0};
    json_t *request = NULL;
    int rc = -1;

    if (json_parse_request(body, &request, err) < 0)
        return error_wrap(err, "a policy looks like {\"keep_last\": 5}");
    if (retention_policy_read(request, &policy, err) < 0)
        goto out;
    store->catch_up(store, run);
    if (index_retention_preview(store->index, run, &policy, retention_foresee, true, &arena,
                                &outcome, err) < 0 ||
        (dry_run ? check_stored(store, run, precondition, err)
                 : index_retention_put(store->index, run, &policy, precondition, err)) < 0)
        goto out;
    retention_policy_etag(&policy, etag);
    rc = json_take(describe_preview(&policy, &outcome), out, err);
out:
    json_decref(request);
    arena_release(&arena);
    return rc;
}

static int refuse_missing(const char *run, struct error *err)
{
    return error_set(err, ERROR_NOT_FOUND, "run '%s' has no retention policy: it keeps everything",
                     run);
}

int retention_get(struct store *store, const char *run, json_t **out,
                  char etag[RETENTION_ETAG_SIZE], struct error *err)
{
    struct retention_policy policy;

    if (index_retention_get(store->index, run, &policy, err) < 0)
        return -1;
    if (!retention_policy_is_set(&policy))
        return refuse_missing(run, err);
    retention_policy_etag(&policy, etag);
    return json_take(retention_policy_json(&policy), out, err);
}

int retention_delete(struct store *store, const char *run, struct precondition precondition,
                     struct error *err)
{
    bool existed;

    if (index_retention_delete(store->index, run, precondition, &existed, err) < 0)
        return -1;
    return existed ? 0 : refuse_missing(run, err);
}

int retention_reasons(struct store *store, const char *run, json_t **out, struct error *err)
{
    struct retention_outcome outcome;
    struct retention_policy policy;
    struct arena arena = {0};
    int rc;

    if (index_retention_get(store->index, run, &policy, err) < 0)
        return -1;
    if (!retention_policy_is_set(&policy))
        return 0;
    rc = index_retention_preview(store->index, run, &policy, retention_choose, false, &arena,
                                 &outcome, err);
    if (rc == 0) {
        json_t *reasons = json_object();

        for (size_t i = 0; i < outcome.count; i++)
            json_put(&reasons, outcome.commits[i].row.id,
                     retention_codes_json(outcome.commits[i].kept));
        rc = json_take(reasons, out, err);
    }
    arena_release(&arena);
    return rc;
}

int retention_apply(struct store *store, const char *run, struct error *err)
{
    struct retention_policy policy = {0};
    int rc = index_retention_get(store->index, run, &policy, err);
    bool is_set = retention_policy_is_set(&policy);

    store->catch_up(store, is_set ? run : NULL);
    return is_set ? retention_resume(store, run, err) : rc;
}

int retention_resume_all(struct store *store, struct error *err)
{
    struct buffer runs = {0};
    int rc = index_retention_due(store->index, &runs, err);

    for (size_t at = 0; rc == 0 && at < runs.size; at += strlen(buffer_text(&runs) + at) + 1)
        rc = retention_resume(store, buffer_text(&runs) + at, err);
    buffer_release(&runs);
    return rc;
}

int retention_resume(struct store *store, const char *run, struct error *err)
{
    struct retention_outcome outcome = {0};
    struct arena arena = {0};
    int rc = soundness_require(store->storage, err);

    reads_flush(store->storage);
    if (rc == 0)
        rc = index_retention_apply(store->index, run, retention_choose, &arena, &outcome, err);
    for (size_t i = 0; i < outcome.count; i++) {
        const struct version_row *row = &outcome.commits[i].row;
        const struct log_field fields[] = {
            {"run", run, 0}, {"version", row->name, 0}, {"id", row->id, 0}};

        if (outcome.commits[i].kept)
            continue;
        metrics_add(COUNTER_VERSIONS_RETIRED, 1);
        log_event(LOG_INFO, "retention deleted a version", fields, COUNT_OF(fields));
    }
    arena_release(&arena);
    return rc;
}
