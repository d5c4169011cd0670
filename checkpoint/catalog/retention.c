#include "checkpoint/catalog/retention.h"

#include <string.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/metrics.h"
#include "storage/index/retention.h"
#include "storage/soundness.h"

enum { MINUTE_MS = 60 * 1000, UNTAGGED_GRACE_MS = 60 * MINUTE_MS, LARGEST_SETTING = 1000000000 };

/* A job whose weights failed to upload leaves a commit with no tensors. Such a commit must never
 * push out one that has tensors, so it does not count against those. */
static bool has_tensors(const struct retention_candidate *commit)
{
    return commit->row.tensor_count > 0;
}

/* Windows are fixed on the clock, so the first commit of one stays its first whatever else goes. */
static bool opens_window(const struct retention_candidate *commits, size_t at, uint64_t minutes)
{
    int64_t span = (int64_t)minutes * MINUTE_MS;
    size_t earlier = at;

    while (earlier > 0 && has_tensors(&commits[at]) && !has_tensors(&commits[earlier - 1]))
        earlier--;
    return span > 0 && (earlier == 0 || commits[at].row.committed_at / span !=
                                            commits[earlier - 1].row.committed_at / span);
}

static void choose(struct retention_policy policy, struct retention_candidate *commits,
                   size_t count)
{
    int64_t now = clock_now_ms();
    size_t with_tensors = 0;
    bool built_upon = false;

    for (size_t i = count; i-- > 0;) {
        const struct version_row *row = &commits[i].row;
        size_t place = has_tensors(&commits[i]) ? ++with_tensors : count - i;

        commits[i].kept = place <= max_u64(policy.keep_last, 1) || commits[i].tagged ||
                          (row->untagged_at && now - row->untagged_at < UNTAGGED_GRACE_MS) ||
                          opens_window(commits, i, policy.keep_every_minutes) || built_upon;
        built_upon =
            (commits[i].kept && row->incremental) || (built_upon && !has_tensors(&commits[i]));
    }
}

static int read_settings(json_t *request, struct retention_policy *policy, struct error *err)
{
    const char *key;
    json_t *value;

    json_object_foreach (request, key, value) {
        uint64_t *setting = strcmp(key, "keep_last") == 0            ? &policy->keep_last
                            : strcmp(key, "keep_every_minutes") == 0 ? &policy->keep_every_minutes
                                                                     : NULL;

        if (!setting)
            return error_set(err, ERROR_BAD_REQUEST,
                             "retention has no setting '%s'; it has keep_last and "
                             "keep_every_minutes",
                             key);
        if (!json_is_null(value) &&
            (!json_get_u64(value, setting) || *setting == 0 || *setting > LARGEST_SETTING))
            return error_set(err, ERROR_BAD_REQUEST,
                             "%s must be a whole number from 1 to %d; leave it out if it should "
                             "not apply",
                             key, LARGEST_SETTING);
    }
    if (!policy->keep_last && !policy->keep_every_minutes)
        return error_set(err, ERROR_BAD_REQUEST,
                         "give keep_last, keep_every_minutes or both, as in {\"keep_last\": 5}; "
                         "DELETE removes a policy");
    return 0;
}

static json_t *setting_json(uint64_t setting)
{
    return setting ? json_integer((json_int_t)setting) : json_null();
}

static json_t *describe(struct retention_policy policy)
{
    return json_pack("{s:o, s:o}", "keep_last", setting_json(policy.keep_last),
                     "keep_every_minutes", setting_json(policy.keep_every_minutes));
}

static json_t *describe_preview(struct retention_policy policy,
                                const struct retention_outcome *outcome)
{
    json_t *names = json_array();

    for (size_t i = 0; i < outcome->count; i++) {
        if (!outcome->commits[i].kept)
            json_push(&names, json_string(outcome->commits[i].row.name));
    }

    json_t *reply = describe(policy);

    json_put(&reply, "would_delete", names);
    json_put(&reply, "freed_bytes", json_integer((json_int_t)outcome->freed_bytes));
    return reply;
}

int retention_put(struct store *store, const char *run, struct bytes body, bool dry_run,
                  json_t **out, struct error *err)
{
    struct retention_policy policy = {0};
    struct retention_outcome outcome;
    struct arena arena = {0};
    json_t *request = NULL;
    int rc = -1;

    if (json_parse_request(body, &request, err) < 0)
        return error_wrap(err, "a policy looks like {\"keep_last\": 5}");
    if (read_settings(request, &policy, err) < 0 ||
        index_retention_preview(store->index, run, policy, choose, &arena, &outcome, err) < 0 ||
        (!dry_run && index_retention_put(store->index, run, policy, err) < 0))
        goto out;
    rc = json_take(describe_preview(policy, &outcome), out, err);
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

int retention_get(struct store *store, const char *run, json_t **out, struct error *err)
{
    struct retention_policy policy;

    if (index_retention_get(store->index, run, &policy, err) < 0)
        return -1;
    if (!policy.keep_last && !policy.keep_every_minutes)
        return refuse_missing(run, err);
    return json_take(describe(policy), out, err);
}

int retention_delete(struct store *store, const char *run, struct error *err)
{
    bool existed;

    if (index_retention_delete(store->index, run, &existed, err) < 0)
        return -1;
    return existed ? 0 : refuse_missing(run, err);
}

int retention_apply(struct store *store, const char *run, struct error *err)
{
    struct retention_outcome outcome = {0};
    struct arena arena = {0};
    int rc = soundness_require(store->storage, err);

    if (rc == 0)
        rc = index_retention_apply(store->index, run, choose, &arena, &outcome, err);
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
