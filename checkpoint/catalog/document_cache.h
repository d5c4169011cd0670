/* Parsed layouts and name maps, kept by the digest of their body. Parsing a strategy takes longer
 * than all the rest of a view, and every rank of a job asks for the same one.
 * Each use asks the index what the name holds now, so replicas never see a stale document. */
#ifndef CHECKPOINT_CATALOG_DOCUMENT_CACHE_H
#define CHECKPOINT_CATALOG_DOCUMENT_CACHE_H

#include <stdatomic.h>

#include "checkpoint/catalog/documents.h"

struct document_cache;

/* Threads may share it. */
struct parsed_document {
    struct layout *layout;     /* For DOCUMENT_LAYOUT. */
    struct name_map *name_map; /* For DOCUMENT_NAME_MAP. */
    /* The rest is the module's own. */
    enum document_kind kind;
    struct digest digest;
    uint64_t body_size;
    atomic_uint references;
};

/* document_cache_free accepts NULL. */
int document_cache_new(struct document_cache **out, struct error *err);
void document_cache_free(struct document_cache *cache);

/* Fails as documents_load_layout does. The caller ends *out with document_cache_close, which
 * accepts NULL. */
int document_cache_open(struct store *store, enum document_kind kind, const char *name,
                        struct parsed_document **out, struct error *err);
void document_cache_close(struct parsed_document *document);

#endif
