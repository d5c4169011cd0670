#include "storage/index/documents.h"

#include <string.h>

#include "base/clock.h"
#include "base/glob.h"
#include "storage/index/meanings.h"
#include "storage/index/rows.h"

#define SELECT_ROWS                                                                                \
    "SELECT kind, name, runs, digest, CAST(length(body) AS BIGINT), created_at FROM documents"
#define WHERE_KEY " WHERE kind = $1 AND name = $2 AND runs = $3"
#define KEY_VALUES(key) DB_INT((key).kind), DB_TEXT((key).name), DB_TEXT((key).runs)

const char *document_kind_name(enum document_kind kind)
{
    return kind == DOCUMENT_LAYOUT ? "layout" : "name map";
}

int document_refuse_unknown(enum document_kind kind, const char *name, struct error *err)
{
    return error_set(err, ERROR_NOT_FOUND, "there is no %s '%s'; upload it first",
                     document_kind_name(kind), name);
}

struct document {
    struct document_key key;
    struct bytes body;
    struct digest digest;
    struct precondition precondition;
    bool created, found;
};

/* `digest` is that of a stored document. */
static int check_precondition(struct document *doc, struct bytes digest, struct error *err)
{
    char etag[DIGEST_HEX_SIZE] = "";

    if (digest.size == DIGEST_SIZE)
        hex_encode(digest.data, digest.size, etag);
    doc->found = true;
    return precondition_check(doc->precondition, etag, document_kind_name(doc->key.kind),
                              doc->key.name, err);
}

static int compare_with_stored(const struct db_row *row, void *context, struct error *err)
{
    struct document *doc = context;
    const char *runs = db_row_text(row, 0);

    if (!glob_overlaps(runs, doc->key.runs))
        return 0;
    if (check_precondition(doc, db_row_blob(row, 2), err) < 0)
        return -1;
    if (!db_row_int(row, 1))
        return error_set(err, ERROR_CONFLICT,
                         "the %s '%s' exists with another body and never changes; choose another "
                         "name, or delete it first",
                         document_kind_name(doc->key.kind), doc->key.name);
    doc->created = doc->created && !glob_covers(runs, doc->key.runs);
    return 0;
}

static int insert_document(struct db *db, void *context, struct error *err)
{
    struct document *doc = context;
    struct db_value digest = DB_BLOB(doc->digest.bytes, DIGEST_SIZE);

    doc->created = true;
    doc->found = false;
    if (db_query(db,
                 "SELECT runs, CAST(CASE WHEN digest = $3 THEN 1 ELSE 0 END AS BIGINT), digest"
                 " FROM documents WHERE kind = $1 AND name = $2",
                 DB_ARGS(DB_INT(doc->key.kind), DB_TEXT(doc->key.name), digest),
                 compare_with_stored, doc, err) < 0)
        return -1;
    if (!doc->found &&
        precondition_check(doc->precondition, NULL, document_kind_name(doc->key.kind),
                           doc->key.name, err) < 0)
        return -1;
    if (!doc->created)
        return 0;
    if (meanings_note(db, meanings_document_scope(doc->key.kind), doc->key.name,
                      (struct bytes){doc->digest.bytes, DIGEST_SIZE}, err) < 0)
        return -1;
    return db_run(db,
                  "INSERT INTO documents (kind, name, runs, digest, created_at, body)"
                  " VALUES ($1, $2, $3, $4, $5, $6)",
                  DB_ARGS(KEY_VALUES(doc->key), digest, DB_INT(clock_now_ms()),
                          DB_BLOB(doc->body.data, doc->body.size)),
                  NULL, err);
}

int index_document_put(struct index *index, struct document_key key, struct bytes body,
                       struct precondition precondition, bool *created, struct error *err)
{
    struct document doc = {key, body, digest_of(body.data, body.size), precondition, false, false};

    if (db_transact(index, DB_WRITE, insert_document, &doc, err) < 0)
        return -1;
    *created = doc.created;
    return 0;
}

static int add_checked_body(const struct db_row *row, void *context, struct error *err)
{
    struct row_list *list = context;
    struct bytes stored = db_row_blob(row, 0), body = db_row_blob(row, 1);
    struct digest actual = digest_of(body.data, body.size);
    struct bytes *copy = row_list_add(list, sizeof *copy, err);

    if (stored.size != DIGEST_SIZE || !digest_equal(&actual, (const struct digest *)stored.data))
        return error_set(err, ERROR_DAMAGED,
                         "the stored document is damaged; delete it and upload it again");
    if (!copy)
        return -1;
    *copy = (struct bytes){arena_copy(list->arena, body.data, body.size, err), body.size};
    return copy->data ? 0 : -1;
}

int index_document_get(struct index *index, struct document_key key, struct buffer *out,
                       struct error *err)
{
    struct arena arena = {0};
    struct row_list list = {.arena = &arena};
    int rc = rows_load_list(index, "SELECT digest, body FROM documents" WHERE_KEY,
                            DB_ARGS(KEY_VALUES(key)), add_checked_body, &list, err);
    const struct bytes *body = list.items;

    if (rc == 0)
        rc = list.count ? buffer_append(out, body->data, body->size, err)
                        : document_refuse_unknown(key.kind, key.name, err);
    arena_release(&arena);
    return rc;
}

static int check_stored(const struct db_row *row, void *doc, struct error *err)
{
    return check_precondition(doc, db_row_blob(row, 0), err);
}

static int delete_document(struct db *db, void *context, struct error *err)
{
    struct document *doc = context;

    doc->found = false;
    if (db_query(db, "SELECT digest FROM documents" WHERE_KEY, DB_ARGS(KEY_VALUES(doc->key)),
                 check_stored, doc, err) < 0)
        return -1;
    if (!doc->found)
        return document_refuse_unknown(doc->key.kind, doc->key.name, err);
    db_count_write(db);
    return db_run(db, "DELETE FROM documents" WHERE_KEY, DB_ARGS(KEY_VALUES(doc->key)), NULL, err);
}

int index_document_delete(struct index *index, struct document_key key,
                          struct precondition precondition, struct error *err)
{
    struct document doc = {.key = key, .precondition = precondition};

    return db_transact(index, DB_WRITE_FREE, delete_document, &doc, err);
}

/* A malformed digest is left zero, so the document can be listed and deleted, but not read. */
static int add_document(const struct db_row *row, void *context, struct error *err)
{
    struct row_list *list = context;
    struct document_row *doc = row_list_add(list, sizeof *doc, err);
    struct bytes digest = db_row_blob(row, 3);

    if (!doc)
        return -1;
    *doc = (struct document_row){
        .key = {(enum document_kind)db_row_int(row, 0),
                arena_strdup(list->arena, db_row_text(row, 1), err),
                arena_strdup(list->arena, db_row_text(row, 2), err)},
        .bytes = (uint64_t)db_row_int(row, 4),
        .created_at = db_row_int(row, 5),
    };
    if (digest.size == DIGEST_SIZE)
        memcpy(doc->digest.bytes, digest.data, DIGEST_SIZE);
    return doc->key.name && doc->key.runs ? 0 : -1;
}

int index_documents_find(struct index *index, enum document_kind kind, const char *name,
                         struct arena *arena, struct document_rows *out, struct error *err)
{
    struct row_list list = {.arena = arena};

    if (rows_load_list(index, SELECT_ROWS " WHERE kind = $1 AND name = $2 ORDER BY runs",
                       DB_ARGS(DB_INT(kind), DB_TEXT(name)), add_document, &list, err) < 0)
        return -1;
    *out = (struct document_rows){list.items, list.count};
    return 0;
}

int index_documents_list(struct index *index, enum document_kind kind, const char *after,
                         size_t limit, struct arena *arena, struct document_rows *out,
                         struct error *err)
{
    struct row_list list = {.arena = arena};

    if (rows_load_list(index,
                       SELECT_ROWS " WHERE kind = $1 AND name IN (SELECT DISTINCT name"
                                   " FROM documents WHERE kind = $1 AND name > $2"
                                   " ORDER BY name LIMIT $3) ORDER BY name, runs",
                       DB_ARGS(DB_INT(kind), DB_TEXT(after), DB_INT(limit)), add_document, &list,
                       err) < 0)
        return -1;
    *out = (struct document_rows){list.items, list.count};
    return 0;
}
