#include "storage/index/meanings.h"

#include <string.h>

#include "storage/index/rows.h"

const char *meanings_document_scope(enum document_kind kind)
{
    return kind == DOCUMENT_LAYOUT ? "/layouts" : "/name-maps";
}

int meanings_note(struct db *db, const char *scope, const char *name, struct bytes meaning,
                  struct error *err)
{
    return db_run(db,
                  "INSERT INTO meanings (scope, name, meaning, reused) VALUES ($1, $2, $3, 0)"
                  " ON CONFLICT (scope, name) DO UPDATE SET reused = 1"
                  " WHERE meanings.meaning <> excluded.meaning AND meanings.reused = 0",
                  DB_ARGS(DB_TEXT(scope), DB_TEXT(name), DB_BLOB(meaning.data, meaning.size)), NULL,
                  err);
}

int meanings_note_id(struct db *db, const char *run, const char *name, const char *id,
                     struct error *err)
{
    return meanings_note(db, run, name, (struct bytes){(const uint8_t *)id, strlen(id)}, err);
}

struct noting {
    const char *scope, *name;
    struct bytes meaning;
};

static int note(struct db *db, void *context, struct error *err)
{
    const struct noting *noting = context;

    return meanings_note(db, noting->scope, noting->name, noting->meaning, err);
}

int index_meaning_note(struct index *index, const char *scope, const char *name,
                       struct bytes meaning, struct error *err)
{
    return db_transact(index, DB_WRITE_LAZY, note, &(struct noting){scope, name, meaning}, err);
}

int index_name_was_reused(struct index *index, const char *scope, const char *name,
                          struct bytes now, bool *out, struct error *err)
{
    int64_t found;

    if (rows_load_int(index,
                      "SELECT COUNT(*) FROM meanings WHERE scope = $1 AND name = $2"
                      " AND (reused = 1 OR meaning <> $3)",
                      DB_ARGS(DB_TEXT(scope), DB_TEXT(name),
                              now.size ? DB_BLOB(now.data, now.size) : DB_NULL),
                      &found, err) < 0)
        return -1;
    *out = found > 0;
    return 0;
}
