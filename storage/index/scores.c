#include "storage/index/scores.h"

#include "storage/index/lookup.h"

#define SELECT_SCORES "SELECT name, value FROM scores WHERE version = $1 ORDER BY name"

static int add_score(const struct db_row *row, void *context, struct error *err)
{
    struct row_list *list = context;
    struct score *score = row_list_add(list, sizeof *score, err);

    if (!score)
        return -1;
    *score =
        (struct score){arena_strdup(list->arena, db_row_text(row, 0), err), rows_read_real(row, 1)};
    return score->name ? 0 : -1;
}

int scores_query(struct db *db, int64_t version, struct arena *arena, struct scores *out,
                 struct error *err)
{
    struct row_list list = {.arena = arena};

    if (db_query(db, SELECT_SCORES, DB_ARGS(DB_INT(version)), add_score, &list, err) < 0)
        return -1;
    *out = (struct scores){list.items, list.count};
    return 0;
}

int index_scores_get(struct index *index, int64_t version, struct arena *arena, struct scores *out,
                     struct error *err)
{
    struct row_list list = {.arena = arena};

    if (rows_load_list(index, SELECT_SCORES, DB_ARGS(DB_INT(version)), add_score, &list, err) < 0)
        return -1;
    *out = (struct scores){list.items, list.count};
    return 0;
}

struct scoring {
    const char *run, *reference;
    struct scores given;
    struct arena *arena;
    struct version_row version;
    struct scores all;
};

static int put_scores(struct db *db, void *context, struct error *err)
{
    struct scoring *scoring = context;
    const struct version_row *version = &scoring->version;
    enum version_via via;

    if (lookup_reference(db, scoring->run, scoring->reference, NULL, &scoring->version, &via, err) <
        0)
        return -1;
    if (version->state != VERSION_COMMITTED)
        return error_set_code(err, CODE_NOT_COMMITTED,
                              "%s/%s is still open; commit it, and then send its scores",
                              version->run, version->name);
    for (size_t i = 0; i < scoring->given.count; i++) {
        const struct score *score = &scoring->given.items[i];

        if (db_run(db,
                   "INSERT INTO scores (version, name, value) VALUES ($1, $2, $3)"
                   " ON CONFLICT (version, name) DO UPDATE SET value = $3",
                   DB_ARGS(DB_INT(version->seq), DB_TEXT(score->name), rows_real(score->value)),
                   NULL, err) < 0)
            return -1;
    }
    if (scores_query(db, version->seq, scoring->arena, &scoring->all, err) < 0)
        return -1;
    if (scoring->all.count > LIMIT_SCORES)
        return error_set(err, ERROR_TOO_LARGE,
                         "%s/%s would have %zu scores, and the limit is %d; send fewer names",
                         version->run, version->name, scoring->all.count, LIMIT_SCORES);
    return 0;
}

int index_scores_put(struct index *index, const char *run, const char *reference,
                     struct scores given, struct arena *arena, struct version_row *version,
                     struct scores *all, struct error *err)
{
    struct scoring scoring = {.run = run, .reference = reference, .given = given, .arena = arena};

    if (db_transact(index, DB_WRITE, put_scores, &scoring, err) < 0)
        return -1;
    *version = scoring.version;
    *all = scoring.all;
    return 0;
}
