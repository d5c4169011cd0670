/* The bodies of layouts and name maps. Each call is one transaction. */
#ifndef STORAGE_INDEX_DOCUMENTS_H
#define STORAGE_INDEX_DOCUMENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"

struct index;

/* The values are stored. */
enum document_kind { DOCUMENT_LAYOUT, DOCUMENT_NAME_MAP };

struct document_row {
    const char *name; /* In the caller's arena. */
    uint64_t bytes;
    int64_t created_at;
};

/* "layout" or "name map". */
const char *document_kind_name(enum document_kind kind);

/* ERROR_CONFLICT if the name holds another body. */
int index_document_put(struct index *index, enum document_kind kind, const char *name,
                       struct bytes body, bool *created, struct error *err);
/* Appends the body, after checking it against its digest. */
int index_document_get(struct index *index, enum document_kind kind, const char *name,
                       struct buffer *out, struct error *err);
int index_document_delete(struct index *index, enum document_kind kind, const char *name,
                          struct error *err);
/* Up to `limit` rows whose names sort after `after`. */
int index_documents_list(struct index *index, enum document_kind kind, const char *after,
                         size_t limit, struct arena *arena, struct document_row **rows,
                         size_t *count, struct error *err);

#endif
