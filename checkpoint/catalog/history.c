#include "checkpoint/catalog/history.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "checkpoint/catalog/scores.h"
#include "checkpoint/catalog/weight_norms.h"
#include "storage/index/history.h"

enum { BATCH = 256 };

struct history_walk {
    json_t *versions;
    size_t limit;
    int64_t listed; /* The order of the last commit that this page or an earlier one has. */
    bool more;
    char previous_name[NAME_SIZE];
    struct weight_norms previous;
};

static json_t *real_or_null(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

/* `norms` is NULL if the commit has none. */
static json_t *commit_json(const struct history_walk *walk, const struct history_row *commit,
                           const struct weight_norms *norms)
{
    bool follows = norms && *walk->previous_name;

    return json_pack(
        "{s:s, s:s, s:o, s:o, s:b, s:o, s:o, s:o, s:s?, s:o}", "name", commit->row.name, "id",
        commit->row.id, "committed_at", json_time(commit->row.committed_at), "scores",
        scores_json(commit->scores), "pending", commit->pending, "nan",
        commit->nan_count < 0 ? json_null() : json_integer(commit->nan_count), "inf",
        norms ? json_integer((json_int_t)norms->inf) : json_null(), "norm",
        norms ? real_or_null(weight_norms_total(norms)) : json_null(), "previous",
        follows ? walk->previous_name : NULL, "least_change",
        follows ? real_or_null(weight_norms_least_change(norms, &walk->previous)) : json_null());
}

static int visit(struct history_walk *walk, const struct history_row *commit, struct error *err)
{
    struct weight_norms norms;
    bool measured = weight_norms_decode(commit->norms, &norms);

    walk->more = json_array_size(walk->versions) == walk->limit;
    if (!walk->more && commit->row.commit_order > walk->listed) {
        json_push(&walk->versions, commit_json(walk, commit, measured ? &norms : NULL));
        walk->listed = commit->row.commit_order;
    }
    if (measured) {
        walk->previous = norms;
        memcpy(walk->previous_name, commit->row.name, NAME_SIZE);
    }
    return walk->versions ? 0 : error_no_memory(err);
}

/* It starts at the commit that the page's first one is compared with. */
static int walk_commits(struct store *store, const char *run, struct history_walk *walk,
                        struct error *err)
{
    struct arena arena = {0};
    struct history_row *rows;
    size_t count = BATCH;
    int64_t after = 0;
    int rc = index_history_last_with_norms(store->index, run, walk->listed, &after, err);

    after = after ? after - 1 : walk->listed;
    while (rc == 0 && count == BATCH && !walk->more) {
        arena_reset(&arena);
        rc = index_history_list(store->index, run, after, BATCH, &arena, &rows, &count, err);
        for (size_t i = 0; rc == 0 && i < count && !walk->more; i++) {
            after = rows[i].row.commit_order;
            rc = visit(walk, &rows[i], err);
        }
    }
    arena_release(&arena);
    return rc;
}

int history_list(struct store *store, const char *run, struct page page, json_t **out,
                 struct error *err)
{
    struct history_walk walk = {.limit = page.limit};
    uint64_t after = 0;
    int rc;

    if (page.after &&
        (!text_parse_u64(page.after, strlen(page.after), &after) || after > INT64_MAX))
        return error_set(err, ERROR_BAD_REQUEST,
                         "after=%.80s is no place in this list; pass the last reply's `next`",
                         page.after);
    walk.listed = (int64_t)after;
    walk.versions = json_array();
    rc = walk_commits(store, run, &walk, err);
    if (rc == 0 && walk.listed == 0)
        rc = error_set(err, ERROR_NOT_FOUND, "run '%s' has no committed version", run);
    if (rc == 0)
        rc = json_take(json_pack("{s:O, s:o}", "versions", walk.versions, "next",
                                 walk.more ? json_sprintf("%" PRId64, walk.listed) : json_null()),
                       out, err);
    json_decref(walk.versions);
    return rc;
}
