#include "storage/index/documents.h"

#include "base/clock.h"
#include "base/digest.h"
#include "storage/index/meanings.h"
#include "storage/index/rows.h"

const char *document_kind_name(enum document_kind kind)
{
    return kind == DOCUMENT_LAYOUT ? "layout" : "name map";
}

static int refuse_unknown(enum document_kind kind, const char *name, struct error *err)
{
    return error_set(err, ERROR_NOT_FOUND, "there is no %s '%s'; upload it first",
                     document_kind_name(kind), name);
}

struct document {
    enum document_kind kind;
    const char *name;
    struct bytes body;
    struct digest digest;
    bool created;
};

static int insert_document(struct db *db, void *context, struct error *err)
{
    struct document *doc = context;
    struct db_value kind = DB_INT(doc->kind), name = DB_TEXT(doc->name);
    struct db_value digest = DB_BLOB(doc->digest.bytes, DIGEST_SIZE);
    int64_t same;

    if (db_query_int(db,
                     "SELECT CASE WHEN digest = $3 THEN 1 ELSE 0 END FROM documents"
                     " WHERE kind = $1 AND name = $2",
                     DB_ARGS(kind, name, digest), -1, &same, err) < 0)
        return -1;
    if (same == 0)
        return error_set(err, ERROR_CONFLICT,
                         "the %s '%s' exists with another body and never changes; choose another "
                         "name, or delete it first",
                         document_kind_name(doc->kind), doc->name);
    doc->created = same < 0;
    if (!doc->created)
        return 0;
    if (meanings_note(db, meanings_document_scope(doc->kind), doc->name,
                      (struct bytes){doc->digest.bytes, DIGEST_SIZE}, err) < 0)
        return -1;
    return db_run(db,
                  "INSERT INTO documents (kind, name, digest, created_at, body)"
                  " VALUES ($1, $2, $3, $4, $5)",
                  DB_ARGS(kind, name, digest, DB_INT(clock_now_ms()),
                          DB_BLOB(doc->body.data, doc->body.size)),
                  NULL, err);
}

int index_document_put(struct index *index, enum document_kind kind, const char *name,
                       struct bytes body, bool *created, struct error *err)
{
    struct document doc = {kind, name, body, digest_of(body.data, body.size), false};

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

int index_document_get(struct index *index, enum document_kind kind, const char *name,
                       struct buffer *out, struct error *err)
{
    struct arena arena = {0};
    struct row_list list = {.arena = &arena};
    int rc =
        rows_load_list(index, "SELECT digest, body FROM documents WHERE kind = $1 AND name = $2",
                       DB_ARGS(DB_INT(kind), DB_TEXT(name)), add_checked_body, &list, err);
    const struct bytes *body = list.items;

    if (rc == 0)
        rc = list.count ? buffer_append(out, body->data, body->size, err)
                        : refuse_unknown(kind, name, err);
    arena_release(&arena);
    return rc;
}

int index_document_delete(struct index *index, enum document_kind kind, const char *name,
                          struct error *err)
{
    int64_t changed;

    if (rows_change(index, DB_WRITE_FREE, "DELETE FROM documents WHERE kind = $1 AND name = $2",
                    DB_ARGS(DB_INT(kind), DB_TEXT(name)), &changed, err) < 0)
        return -1;
    return changed ? 0 : refuse_unknown(kind, name, err);
}

static int add_document(const struct db_row *row, void *context, struct error *err)
{
    struct row_list *list = context;
    struct document_row *doc = row_list_add(list, sizeof *doc, err);

    if (!doc)
        return -1;
    *doc = (struct document_row){arena_strdup(list->arena, db_row_text(row, 0), err),
                                 (uint64_t)db_row_int(row, 1), db_row_int(row, 2)};
    return doc->name ? 0 : -1;
}

int index_documents_list(struct index *index, enum document_kind kind, const char *after,
                         size_t limit, struct arena *arena, struct document_row **rows,
                         size_t *count, struct error *err)
{
    struct row_list list = {.arena = arena};

    if (rows_load_list(index,
                       "SELECT name, CAST(length(body) AS BIGINT), created_at FROM documents"
                       " WHERE kind = $1 AND name > $2 ORDER BY name LIMIT $3",
                       DB_ARGS(DB_INT(kind), DB_TEXT(after), DB_INT(limit)), add_document, &list,
                       err) < 0)
        return -1;
    *rows = list.items;
    *count = list.count;
    return 0;
}
