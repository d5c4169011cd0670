#include "checkpoint/catalog/retention.h"

#include <string.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/metrics.h"
#include "checkpoint/catalog/inventory.h"
#include "storage/index/retention.h"
#include "storage/reads.h"
#include "storage/soundness.h"

enum { MINUTE_MS = 60 * 1000, UNTAGGED_GRACE_MS = 60 * MINUTE_MS, LARGEST_SETTING = 1000000000 };

/* Why a commit stays. Each is a bit of its `kept`. */
enum kept_reason {
    KEPT_LAST,
    KEPT_WINDOW,
    KEPT_TAGGED,
    KEPT_UNTAGGED,
    KEPT_READ,
    KEPT_BASE,
    KEPT_IRREPLACEABLE,
    KEPT_PENDING,
};

static const char *const REASON_CODES[] = {
    [KEPT_LAST] = "keep_last",
    [KEPT_WINDOW] = "keep_every_minutes",
    [KEPT_TAGGED] = "tagged",
    [KEPT_UNTAGGED] = "recently_tagged",
    [KEPT_READ] = "recently_read",
    [KEPT_BASE] = "incremental_base",
    [KEPT_IRREPLACEABLE] = "irreplaceable",
    [KEPT_PENDING] = "statistics_pending",
};

static unsigned reason_if(bool holds, enum kept_reason reason)
{
    return (unsigned)holds << reason;
}

/* Windows are fixed on the clock, so the first commit of one stays its first whatever else goes. */
static bool opens_window(const struct retention_candidate *commits, size_t at, uint64_t minutes)
{
    int64_t span = (int64_t)minutes * MINUTE_MS;
    size_t earlier = at;

    while (earlier > 0 && !commits[at].weightless && commits[earlier - 1].weightless)
        earlier--;
    return span > 0 && (earlier == 0 || commits[at].row.committed_at / span !=
                                            commits[earlier - 1].row.committed_at / span);
}

/* `kept` lists the inventories of the later commits that stay. */
static bool has_stand_in(struct retention_inventory *own, const struct retention_inventory *kept)
{
    for (; own && kept && !own->covered; kept = kept->next_kept)
        own->covered = inventory_covers(kept->body, own->body);
    return own && own->covered;
}

/* It goes from the newest commit to the oldest, so of several that could stand in for each other,
 * only the newest is irreplaceable. With `waits` unset, a commit that would wait for statistics is
 * taken to have a stand-in. */
static bool choose_commits(struct retention_policy policy, struct retention_candidate *commits,
                           size_t count, bool waits)
{
    struct retention_inventory *kept = NULL;
    bool built_upon = false, pending = false, final = true;
    int64_t now = clock_now_ms();
    size_t with_weights = 0;

    for (size_t i = count; i-- > 0;) {
        struct retention_candidate *commit = &commits[i];
        const struct version_row *row = &commit->row;
        /* A commit with no weights takes no place from one that has them. */
        size_t place = commit->weightless ? count - i : ++with_weights;

        commit->kept = reason_if(place <= max_u64(policy.keep_last, 1), KEPT_LAST) |
                       reason_if(opens_window(commits, i, policy.keep_every_minutes), KEPT_WINDOW) |
                       reason_if(commit->tagged, KEPT_TAGGED) | reason_if(built_upon, KEPT_BASE) |
                       reason_if(commit->spared, KEPT_READ) |
                       reason_if(!commit->tagged && row->untagged_at &&
                                     now - row->untagged_at < UNTAGGED_GRACE_MS,
                                 KEPT_UNTAGGED);
        if (!commit->kept && !has_stand_in(commit->inventory, kept)) {
            bool settled = commit->inventory && !pending;

            commit->kept =
                reason_if(settled, KEPT_IRREPLACEABLE) | reason_if(!settled && waits, KEPT_PENDING);
            final &= settled;
        }
        pending |= commit->kept && !commit->inventory;
        if (commit->kept && commit->inventory && !commit->inventory->covered) {
            commit->inventory->covered = true;
            commit->inventory->next_kept = kept;
            kept = commit->inventory;
        }
        built_upon = (commit->kept && row->incremental) || (built_upon && row->tensor_count == 0);
    }
    return final;
}

static bool choose(struct retention_policy policy, struct retention_candidate *commits,
                   size_t count)
{
    return choose_commits(policy, commits, count, true);
}

/* A preview must not promise that a version stays only because its statistics are late. */
static bool foresee(struct retention_policy policy, struct retention_candidate *commits,
                    size_t count)
{
    return choose_commits(policy, commits, count, false);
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

static int check_stored(struct store *store, const char *run, struct precondition precondition,
                        struct error *err)
{
    struct retention_policy stored;

    if (index_retention_get(store->index, run, &stored, err) < 0)
        return -1;
    return retention_policy_check(stored, run, precondition, err);
}

int retention_put(struct store *store, const char *run, struct bytes body, bool dry_run,
                  struct precondition precondition, json_t **out, struct error *err)
{
    struct retention_policy policy = {0};
    struct retention_outcome outcome;
    struct arena arena = {0};
    json_t *request = NULL;
    int rc = -1;

    if (json_parse_request(body, &request, err) < 0)
        return error_wrap(err, "a policy looks like {\"keep_last\": 5}");
    if (read_settings(request, &policy, err) < 0)
        goto out;
    store->catch_up(store, run);
    if (index_retention_preview(store->index, run, policy, foresee, true, &arena, &outcome, err) <
            0 ||
        (dry_run ? check_stored(store, run, precondition, err)
                 : index_retention_put(store->index, run, policy, precondition, err)) < 0)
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

const char *retention_etag(const json_t *policy, char etag[RETENTION_ETAG_SIZE])
{
    struct retention_policy settings = {
        (uint64_t)json_integer_value(json_object_get(policy, "keep_last")),
        (uint64_t)json_integer_value(json_object_get(policy, "keep_every_minutes")),
    };

    return retention_policy_etag(settings, etag);
}

int retention_delete(struct store *store, const char *run, struct precondition precondition,
                     struct error *err)
{
    bool existed;

    if (index_retention_delete(store->index, run, precondition, &existed, err) < 0)
        return -1;
    return existed ? 0 : refuse_missing(run, err);
}

static json_t *reasons_json(unsigned kept)
{
    json_t *codes = json_array();

    for (size_t i = 0; i < COUNT_OF(REASON_CODES); i++) {
        if (kept >> i & 1)
            json_push(&codes, json_string(REASON_CODES[i]));
    }
    if (!kept)
        json_push(&codes, json_string("until_next_commit"));
    return codes;
}

int retention_reasons(struct store *store, const char *run, json_t **out, struct error *err)
{
    struct retention_outcome outcome;
    struct retention_policy policy;
    struct arena arena = {0};
    int rc;

    if (index_retention_get(store->index, run, &policy, err) < 0)
        return -1;
    if (!policy.keep_last && !policy.keep_every_minutes)
        return 0;
    rc = index_retention_preview(store->index, run, policy, choose, false, &arena, &outcome, err);
    if (rc == 0) {
        json_t *reasons = json_object();

        for (size_t i = 0; i < outcome.count; i++)
            json_put(&reasons, outcome.commits[i].row.id, reasons_json(outcome.commits[i].kept));
        rc = json_take(reasons, out, err);
    }
    arena_release(&arena);
    return rc;
}

int retention_apply(struct store *store, const char *run, struct error *err)
{
    struct retention_policy policy = {0};
    int rc = index_retention_get(store->index, run, &policy, err);
    bool is_set = policy.keep_last || policy.keep_every_minutes;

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
