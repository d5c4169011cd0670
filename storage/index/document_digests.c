#include "storage/index/document_digests.h"

#include <string.h>

#include "storage/index/db.h"

struct digest_query {
    enum document_kind kind;
    const char *name;
    struct document_digest *out;
};

static int read_row(const struct db_row *row, void *context, struct error *err)
{
    struct document_digest *out = context;
    struct bytes digest = db_row_blob(row, 0);

    if (digest.size != DIGEST_SIZE)
        return error_set(err, ERROR_DAMAGED, "the index holds a malformed digest of a document");
    memcpy(out->digest.bytes, digest.data, DIGEST_SIZE);
    out->size = (uint64_t)db_row_int(row, 1);
    out->found = true;
    return 0;
}

static int find(struct db *db, void *context, struct error *err)
{
    const struct digest_query *lookup = context;

    *lookup->out = (struct document_digest){0};
    return db_query(db, "SELECT digest, LENGTH(body) FROM documents WHERE kind = $1 AND name = $2",
                    DB_ARGS(DB_INT(lookup->kind), DB_TEXT(lookup->name)), read_row, lookup->out,
                    err);
}

int index_document_digest(struct index *index, enum document_kind kind, const char *name,
                          struct document_digest *out, struct error *err)
{
    return db_transact(index, DB_READ, find, &(struct digest_query){kind, name, out}, err);
}
