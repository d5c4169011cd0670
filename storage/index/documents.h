/* The bodies of layouts and name maps. Each call is one transaction.
 *
 * A document is for the runs that a glob matches. Documents of one name have one body wherever
 * their globs overlap, so for any run a name has one meaning. Its ETag is its digest in hex. */
#ifndef STORAGE_INDEX_DOCUMENTS_H
#define STORAGE_INDEX_DOCUMENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/digest.h"
#include "base/precondition.h"

struct index;

/* The values are stored. */
enum document_kind { DOCUMENT_LAYOUT, DOCUMENT_NAME_MAP };

#define DOCUMENT_ALL_RUNS "*"

struct document_key {
    enum document_kind kind;
    const char *name;
    const char *runs; /* A glob. */
};

struct document_row {
    struct document_key key; /* Its strings are in the caller's arena. */
    struct digest digest;    /* SHA-256 of the body. */
    uint64_t bytes;
    int64_t created_at;
};

struct document_rows {
    struct document_row *items; /* By name, then by glob. */
    size_t count;
};

/* "layout" or "name map". */
const char *document_kind_name(enum document_kind kind);
/* Fails with ERROR_NOT_FOUND. */
int document_refuse_unknown(enum document_kind kind, const char *name, struct error *err);

/* ERROR_CONFLICT if the name holds another body for any of those runs. Nothing is stored if it
 * holds this body for all of them. */
int index_document_put(struct index *index, struct document_key key, struct bytes body,
                       struct precondition precondition, bool *created, struct error *err);
/* Appends the body, after checking it against its digest. */
int index_document_get(struct index *index, struct document_key key, struct buffer *out,
                       struct error *err);
int index_document_delete(struct index *index, struct document_key key,
                          struct precondition precondition, struct error *err);
/* The documents of one name. */
int index_documents_find(struct index *index, enum document_kind kind, const char *name,
                         struct arena *arena, struct document_rows *out, struct error *err);
/* The documents of the first `limit` names that sort after `after`. */
int index_documents_list(struct index *index, enum document_kind kind, const char *after,
                         size_t limit, struct arena *arena, struct document_rows *out,
                         struct error *err);

#endif
