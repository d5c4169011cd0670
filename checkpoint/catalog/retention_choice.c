#include "checkpoint/catalog/retention_choice.h"

#include <math.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/json.h"
#include "checkpoint/catalog/inventory.h"

enum { MINUTE_MS = 60 * 1000, UNTAGGED_GRACE_MS = 60 * MINUTE_MS };
/* Bounds what a run keeps if its evaluation has stopped, or the score is misspelt. */
enum { MOST_AWAITING_SCORE = 10 };
/* Bounds what keep_best adds if each save holds more than the one before, so that no earlier one
 * can stand in for it. */
enum { MOST_EXTRA_BEST = 10 };

/* Why a commit stays. Each is a bit of its `kept`. */
enum kept_reason {
    KEPT_LAST,
    KEPT_WINDOW,
    KEPT_BEST,
    KEPT_UNSCORED,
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
    [KEPT_BEST] = "keep_best",
    [KEPT_UNSCORED] = "score_pending",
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

static int by_commit_order(const void *left, const void *right)
{
    const struct retention_candidate *a = left, *b = right;

    return (a->row.commit_order > b->row.commit_order) -
           (a->row.commit_order < b->row.commit_order);
}

/* Commits with no score come last. Of equal scores, the earlier commit comes first. */
static int by_score(const void *left, const void *right, void *highest)
{
    double a = ((const struct retention_candidate *)left)->score;
    double b = ((const struct retention_candidate *)right)->score;

    if (!isnan(a) != !isnan(b))
        return isnan(a) ? 1 : -1;
    if (a < b || a > b)
        return (a > b) == *(bool *)highest ? -1 : 1;
    return by_commit_order(left, right);
}

/* A score comes some time after its commit, so the commits since the last scored one may yet turn
 * out to be the best. */
static void keep_awaiting_score(struct retention_candidate *commits, size_t count)
{
    size_t awaiting = 0;

    for (size_t i = count; i-- > 0 && isnan(commits[i].score) && awaiting < MOST_AWAITING_SCORE;) {
        commits[i].kept |= reason_if(!commits[i].weightless, KEPT_UNSCORED);
        awaiting += !commits[i].weightless;
    }
}

/* A commit whose own inventory is missing waits for it in any case, so it needs no place here. */
static bool can_displace(const struct retention_candidate *better,
                         const struct retention_candidate *worse, bool waits)
{
    if (better->weightless && !worse->weightless)
        return false;
    if (!better->inventory)
        return !waits;
    return !worse->inventory || better->inventory == worse->inventory ||
           inventory_covers(better->inventory->body, worse->inventory->body);
}

static bool is_as_finite(const struct retention_candidate *better,
                         const struct retention_candidate *worse)
{
    return !better->weightless && better->inventory && worse->inventory &&
           inventory_is_as_finite(better->inventory->body, worse->inventory->body);
}

static bool loses_place(const struct retention_candidate *commit,
                        const struct retention_candidate *better, size_t better_count,
                        size_t places, bool waits)
{
    size_t stand_ins = 0, as_finite = 0;

    if (better_count < places)
        return false;
    for (size_t i = 0; i < better_count && stand_ins < places; i++) {
        bool displaces = can_displace(&better[i], commit, waits);

        stand_ins += displaces;
        as_finite += displaces || is_as_finite(&better[i], commit);
    }
    return stand_ins == places || as_finite >= places + MOST_EXTRA_BEST;
}

/* A model that has diverged can report a perfect loss, and a save that was cut short has the score
 * of the whole. So a commit loses its place only to better ones that can stand in for it. Returns
 * whether the choice is final. */
static bool keep_best(const struct retention_best *best, struct retention_candidate *commits,
                      size_t count, bool waits)
{
    bool highest = best->highest, final = true;
    size_t chosen = 0; /* These are moved to the front. */

    if (!best->count || !count)
        return true;
    keep_awaiting_score(commits, count);
    qsort_r(commits, count, sizeof *commits, by_score, &highest);
    for (size_t i = 0; i < count && !isnan(commits[i].score); i++) {
        struct retention_candidate commit = commits[i];

        if (loses_place(&commit, commits, chosen, best->count, waits))
            continue;
        commit.kept |= reason_if(true, KEPT_BEST);
        final &= commit.inventory != NULL;
        commits[i] = commits[chosen];
        commits[chosen++] = commit;
    }
    qsort(commits, count, sizeof *commits, by_commit_order);
    return final;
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
static bool choose_commits(const struct retention_policy *policy,
                           struct retention_candidate *commits, size_t count, bool waits)
{
    struct retention_inventory *kept = NULL;
    bool built_upon = false, pending = false,
         final = keep_best(&policy->keep_best, commits, count, waits);
    int64_t now = clock_now_ms();
    size_t with_weights = 0;

    for (size_t i = count; i-- > 0;) {
        struct retention_candidate *commit = &commits[i];
        const struct version_row *row = &commit->row;
        /* A commit with no weights takes no place from one that has them. */
        size_t place = commit->weightless ? count - i : ++with_weights;

        commit->kept |=
            reason_if(place <= max_u64(policy->keep_last, 1), KEPT_LAST) |
            reason_if(opens_window(commits, i, policy->keep_every_minutes), KEPT_WINDOW) |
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

bool retention_choose(const struct retention_policy *policy, struct retention_candidate *commits,
                      size_t count)
{
    return choose_commits(policy, commits, count, true);
}

bool retention_foresee(const struct retention_policy *policy, struct retention_candidate *commits,
                       size_t count)
{
    return choose_commits(policy, commits, count, false);
}

json_t *retention_codes_json(unsigned kept)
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
