#include "checkpoint/catalog/listing.h"

#include <inttypes.h>
#include <string.h>

#include "base/glob.h"
#include "base/json.h"
#include "base/text.h"
#include "checkpoint/catalog/retention.h"
#include "checkpoint/catalog/scores.h"
#include "storage/index/tags.h"
#include "storage/index/usage.h"

enum { RUN_BATCH = 1000 };

/* Returns 1 to end the walk. */
typedef int run_fn(struct store *store, const struct run_row *run, void *context,
                   struct error *err);

static int walk_runs(struct store *store, const char *run_glob, const char *after, run_fn *each,
                     void *context, struct error *err)
{
    struct arena arena = {0};
    size_t count = RUN_BATCH;
    struct run_row *runs, last;
    int rc = 0;

    while (rc == 0 && count == RUN_BATCH) {
        arena_reset(&arena);
        rc = index_runs_list(store->index, after, RUN_BATCH, &arena, &runs, &count, err);
        for (size_t i = 0; rc == 0 && i < count; i++) {
            last = runs[i];
            after = last.name;
            if (!run_glob || glob_match(run_glob, last.name))
                rc = each(store, &last, context, err);
        }
    }
    arena_release(&arena);
    return rc < 0 ? -1 : 0;
}

struct run_page {
    json_t *runs;
    size_t limit;
    bool more;
};

static int add_run(struct store *store, const struct run_row *run, void *context, struct error *err)
{
    struct run_page *page = context;
    uint64_t exclusive;

    page->more = json_array_size(page->runs) == page->limit;
    if (page->more)
        return 1;
    if (index_run_exclusive_bytes(store->index, run->name, &exclusive, err) < 0)
        return -1;
    json_push(&page->runs,
              json_pack("{s:s, s:I, s:I, s:I, s:o}", "name", run->name, "bytes",
                        (json_int_t)run->bytes, "exclusive_bytes", (json_int_t)exclusive,
                        "version_count", (json_int_t)run->commit_count, "committed_at",
                        json_time(run->committed_at)));
    return page->runs ? 0 : error_no_memory(err);
}

int listing_runs(struct store *store, const char *run_glob, struct page page, json_t **out,
                 struct error *err)
{
    struct run_page found = {.runs = json_array(), .limit = page.limit};
    json_t *last;

    if (walk_runs(store, run_glob, page.after ? page.after : "", add_run, &found, err) < 0) {
        json_decref(found.runs);
        return -1;
    }
    last = found.more ? json_array_get(found.runs, page.limit - 1) : NULL;
    return json_take(
        json_pack("{s:o, s:O?}", "runs", found.runs, "next", json_object_get(last, "name")), out,
        err);
}

static int add_last_commit(struct store *store, const struct run_row *run, void *times,
                           struct error *err)
{
    (void)store;
    (void)err;
    if (run->committed_at)
        json_put(times, run->name,
                 json_pack("{s:I, s:I}", "seconds", (json_int_t)(run->committed_at / 1000), "nan",
                           (json_int_t)run->nan_count));
    return 0;
}

int listing_last_commits(struct store *store, const char *run_glob, json_t **out, struct error *err)
{
    json_t *times = json_object();

    if (walk_runs(store, run_glob, "", add_last_commit, &times, err) < 0) {
        json_decref(times);
        return -1;
    }
    return json_take(times, out, err);
}

/* A place is written as a letter for the state and a number, so it outlives its version. */
static int parse_place(const char *text, struct version_place *out, struct error *err)
{
    uint64_t order = INT64_MAX;

    if (text && ((text[0] != 'o' && text[0] != 'c') ||
                 !text_parse_u64(text + 1, strlen(text + 1), &order) || order > INT64_MAX))
        return error_set(err, ERROR_BAD_REQUEST,
                         "after=%.80s is no place in this list; pass the last reply's `next`",
                         text);
    *out = (struct version_place){text && text[0] == 'c' ? VERSION_COMMITTED : VERSION_OPEN,
                                  (int64_t)order};
    return 0;
}

static json_t *place_json(const struct version_row *row)
{
    return row->state == VERSION_OPEN ? json_sprintf("o%" PRId64, row->seq)
                                      : json_sprintf("c%" PRId64, row->commit_order);
}

static const char *text_or_null(const char *text)
{
    return *text ? text : NULL;
}

static json_t *version_json(const struct version_usage *usage)
{
    const struct version_row *row = &usage->row;

    return json_pack(
        "{s:s, s:s?, s:s, s:s?, s:I, s:I, s:I, s:o, s:o, s:o}", "name", row->name, "id",
        text_or_null(row->id), "state", row->state == VERSION_OPEN ? "open" : "committed",
        "attempt", text_or_null(row->attempt), "bytes", (json_int_t)row->bytes, "exclusive_bytes",
        (json_int_t)usage->exclusive_bytes, "tensor_count", (json_int_t)row->tensor_count,
        "created_at", json_time(row->created_at), "committed_at", json_time(row->committed_at),
        "scores", scores_json(usage->scores));
}

/* A version that `reasons` lacks is open, or was deleted just now. */
static json_t *add_reasons(json_t *entry, const struct version_row *row, const json_t *reasons)
{
    json_t *codes = json_object_get(reasons, row->id);

    if (reasons)
        json_put(&entry, "kept_because",
                 codes
                     ? json_incref(codes)
                     : json_pack("[s]", row->state == VERSION_OPEN ? "open" : "until_next_commit"));
    return entry;
}

static json_t *versions_json(const struct version_usage *versions, size_t count, size_t limit,
                             const struct tag_row *tags, size_t tag_count, const json_t *reasons)
{
    json_t *list = json_array(), *names = json_object();

    for (size_t i = 0; i < count && i < limit; i++)
        json_push(&list, add_reasons(version_json(&versions[i]), &versions[i].row, reasons));
    for (size_t i = 0; i < tag_count; i++)
        json_put(&names, tags[i].name, json_string(tags[i].version));
    return json_pack("{s:o, s:o, s:o}", "versions", list, "tags", names, "next",
                     count > limit ? place_json(&versions[limit - 1].row) : json_null());
}

int listing_versions(struct store *store, const char *run, struct page page, json_t **out,
                     struct error *err)
{
    struct version_usage *versions;
    struct version_place after;
    struct arena arena = {0};
    size_t count, tag_count;
    struct tag_row *tags;
    json_t *reasons = NULL;
    int rc = -1;

    if (parse_place(page.after, &after, err) < 0 ||
        index_versions_list(store->index, run, after, page.limit + 1, &arena, &versions, &count,
                            err) < 0 ||
        index_tags_list(store->index, run, &arena, &tags, &tag_count, err) < 0 ||
        retention_reasons(store, run, &reasons, err) < 0)
        goto out;
    if (count == 0 && !page.after)
        rc = error_set(err, ERROR_NOT_FOUND, "there is no run '%s'", run);
    else
        rc = json_take(versions_json(versions, count, page.limit, tags, tag_count, reasons), out,
                       err);
out:
    json_decref(reasons);
    arena_release(&arena);
    return rc;
}

int listing_open(struct store *store, json_t **out, struct error *err)
{
    struct arena arena = {0};
    struct version_row *rows;
    size_t count;
    int rc = index_versions_open(store->index, &arena, &rows, &count, err);

    if (rc == 0) {
        json_t *list = json_array();

        for (size_t i = 0; i < count; i++)
            json_push(&list,
                      json_pack("{s:s, s:s, s:s?, s:I, s:o, s:o}", "run", rows[i].run, "version",
                                rows[i].name, "attempt", text_or_null(rows[i].attempt), "bytes",
                                (json_int_t)rows[i].bytes, "updated_at",
                                json_time(rows[i].updated_at), "expires_at",
                                json_time(rows[i].updated_at + store->open_ttl_ms)));
        rc = json_take(json_pack("{s:o}", "versions", list), out, err);
    }
    arena_release(&arena);
    return rc;
}
