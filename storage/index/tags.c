#include "storage/index/tags.h"

#include <stdio.h>

#include "base/clock.h"
#include "storage/index/lookup.h"
#include "storage/index/meanings.h"

struct tagging {
    const char *run, *tag, *reference;
    struct precondition precondition;
    struct version_row version;
    bool existed;
};

static int refuse_unknown(const struct tagging *tagging, struct error *err)
{
    return error_set(err, ERROR_NOT_FOUND, "run '%s' has no tag '%s'", tagging->run, tagging->tag);
}

/* out->seq is 0 if there is no such tag. */
static int find_tagged(struct db *db, const struct tagging *tagging, struct version_row *out,
                       struct error *err)
{
    return rows_query_version(db,
                              "SELECT " VERSION_COLUMNS " FROM tags t JOIN versions v"
                              " ON v.seq = t.version WHERE t.run = $1 AND t.name = $2",
                              DB_ARGS(DB_TEXT(tagging->run), DB_TEXT(tagging->tag)), out, err);
}

static int check_precondition(const struct tagging *tagging, const struct version_row *tagged,
                              struct error *err)
{
    return precondition_check(tagging->precondition, tagged->seq ? tagged->id : NULL, "tag",
                              tagging->tag, err);
}

/* The time is noted for retention, which spares the version while pods may still be loading it. */
static int remove_tag(struct db *db, struct tagging *tagging, struct error *err)
{
    struct db_value run = DB_TEXT(tagging->run), tag = DB_TEXT(tagging->tag);
    int64_t changed;

    if (db_run(db,
               "UPDATE versions SET untagged_at = $3"
               " WHERE seq IN (SELECT version FROM tags WHERE run = $1 AND name = $2)",
               DB_ARGS(run, tag, DB_INT(clock_now_ms())), NULL, err) < 0 ||
        db_run(db, "DELETE FROM tags WHERE run = $1 AND name = $2", DB_ARGS(run, tag), &changed,
               err) < 0)
        return -1;
    tagging->existed = changed > 0;
    return 0;
}

static int put_tag(struct db *db, void *context, struct error *err)
{
    struct tagging *tagging = context;
    struct db_value run = DB_TEXT(tagging->run), tag = DB_TEXT(tagging->tag);
    struct version_row before;
    enum version_via via;
    int64_t namesakes;

    if (lookup_reference(db, tagging->run, tagging->reference, NULL, &tagging->version, &via, err) <
            0 ||
        db_query_int(db,
                     "SELECT COUNT(*) FROM versions WHERE run = $1 AND name = $2"
                     " AND state <> " SQL_DELETED,
                     DB_ARGS(run, tag), 0, &namesakes, err) < 0)
        return -1;
    if (tagging->version.state != VERSION_COMMITTED)
        return error_set_code(err, CODE_NOT_COMMITTED,
                              "version '%s' is still open; commit it before tagging it",
                              tagging->version.name);
    if (namesakes)
        return error_set_code(err, CODE_NAME_TAKEN,
                              "run '%s' has a version named '%s'; give the tag another name",
                              tagging->run, tagging->tag);
    if (find_tagged(db, tagging, &before, err) < 0 ||
        check_precondition(tagging, &before, err) < 0 || remove_tag(db, tagging, err) < 0 ||
        meanings_note_id(db, tagging->run, tagging->tag, tagging->version.id, err) < 0)
        return -1;
    return db_run(db, "INSERT INTO tags (run, name, version) VALUES ($1, $2, $3)",
                  DB_ARGS(run, tag, DB_INT(tagging->version.seq)), NULL, err);
}

int index_tag_put(struct index *index, const char *run, const char *tag, const char *reference,
                  struct precondition precondition, struct version_row *out, bool *created,
                  struct error *err)
{
    struct tagging tagging = {
        .run = run, .tag = tag, .reference = reference, .precondition = precondition};

    if (db_transact(index, DB_WRITE, put_tag, &tagging, err) < 0)
        return -1;
    *out = tagging.version;
    *created = !tagging.existed;
    return 0;
}

static int get_tag(struct db *db, void *context, struct error *err)
{
    struct tagging *tagging = context;

    if (find_tagged(db, tagging, &tagging->version, err) < 0)
        return -1;
    return tagging->version.seq ? 0 : refuse_unknown(tagging, err);
}

int index_tag_get(struct index *index, const char *run, const char *tag, struct version_row *out,
                  struct error *err)
{
    struct tagging tagging = {.run = run, .tag = tag};

    if (db_transact(index, DB_READ, get_tag, &tagging, err) < 0)
        return -1;
    *out = tagging.version;
    return 0;
}

static int delete_tag(struct db *db, void *context, struct error *err)
{
    struct tagging *tagging = context;

    if (get_tag(db, tagging, err) < 0 || check_precondition(tagging, &tagging->version, err) < 0)
        return -1;
    return remove_tag(db, tagging, err);
}

int index_tag_delete(struct index *index, const char *run, const char *tag,
                     struct precondition precondition, struct error *err)
{
    struct tagging tagging = {.run = run, .tag = tag, .precondition = precondition};

    return db_transact(index, DB_WRITE_FREE, delete_tag, &tagging, err);
}

static int add_tag(const struct db_row *row, void *list, struct error *err)
{
    struct tag_row *tag = row_list_add(list, sizeof *tag, err);

    if (!tag)
        return -1;
    snprintf(tag->name, sizeof tag->name, "%s", db_row_text(row, 0));
    snprintf(tag->version, sizeof tag->version, "%s", db_row_text(row, 1));
    return 0;
}

int index_tags_list(struct index *index, const char *run, struct arena *arena,
                    struct tag_row **rows, size_t *count, struct error *err)
{
    struct row_list list = {.arena = arena};

    if (rows_load_list(index,
                       "SELECT t.name, v.name FROM tags t JOIN versions v ON v.seq = t.version"
                       " WHERE t.run = $1 ORDER BY t.name",
                       DB_ARGS(DB_TEXT(run)), add_tag, &list, err) < 0)
        return -1;
    *rows = list.items;
    *count = list.count;
    return 0;
}
