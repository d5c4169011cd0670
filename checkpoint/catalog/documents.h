/* Stored layouts and name maps. A document never changes; deleting one affects no version.
 *
 * A document is for the runs of the token that stored it. A version finds only the documents that
 * are for its run. A token sees those whose glob lies within its own, or its own within theirs. To
 * everyone else the name is unknown, and free. */
#ifndef CHECKPOINT_CATALOG_DOCUMENTS_H
#define CHECKPOINT_CATALOG_DOCUMENTS_H

#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"
#include "base/cache.h"
#include "base/digest.h"
#include "checkpoint/catalog/listing.h"
#include "checkpoint/store.h"
#include "storage/index/documents.h"

struct layout;
struct name_map;

/* A request about documents themselves. */
struct document_request {
    enum document_kind kind;
    const char *name;       /* NULL for a list. */
    const char *token_runs; /* The token's glob, or DOCUMENT_ALL_RUNS. */
    const char *runs;       /* That of runs=, which picks among documents of one name; or NULL. */
    struct precondition precondition; /* Of a write: judged by the SHA-256 of the body, in hex. */
};

/* Checks and stores the body. Another body under the same name, for any of the token's runs, is
 * ERROR_CONFLICT. *summary is {"name", ...}; the caller ends it with json_decref. */
int documents_put(struct store *store, struct document_request request, struct bytes body,
                  bool *created, json_t **summary, struct error *err);
/* Fills an empty buffer with the body as uploaded or, with `format` "ckpt" or "strategy-json", a
 * layout's merged MindSpore strategy. *content_type is a literal. */
int documents_get(struct store *store, struct document_request request, const char *format,
                  struct buffer *out, const char **content_type, struct error *err);
/* The document must be for all runs, or for none but the token's. */
int documents_delete(struct store *store, struct document_request request, struct error *err);
/* {"layouts" or "name_maps": [{"name", "runs", "bytes", "created_at"}], "next"}. The limit counts
 * names. */
int documents_list(struct store *store, struct document_request request, struct page page,
                   json_t **out, struct error *err);

/* The digest of what the name holds now for a run. The layout "replicated" is built in. An unknown
 * name is ERROR_NOT_FOUND. */
int documents_digest(struct store *store, enum document_kind kind, const char *run,
                     const char *name, struct digest *out, struct error *err);
/* Parses a layout that the caller owns and may change. `expected` is NULL, or the result of
 * documents_digest; if the name has come to hold another body since, the code is "busy". */
int documents_load_layout(struct store *store, const char *run, const char *name,
                          const struct digest *expected, struct layout **out, struct error *err);

/* A document from the store's cache. Threads may share it. */
struct parsed_document {
    struct layout *layout;     /* For DOCUMENT_LAYOUT. */
    struct name_map *name_map; /* For DOCUMENT_NAME_MAP. */
    struct digest digest;
    struct cached cached;
};

/* Each call asks the index what the name holds now, so replicas never see a stale document.
 * The caller ends *out with documents_close, which accepts NULL. */
int documents_open(struct store *store, enum document_kind kind, const char *run, const char *name,
                   struct parsed_document **out, struct error *err);
void documents_close(struct parsed_document *document);

#endif
