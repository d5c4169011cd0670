/* Stored layouts and name maps. A document never changes; deleting one affects no version. */
#ifndef CHECKPOINT_CATALOG_DOCUMENTS_H
#define CHECKPOINT_CATALOG_DOCUMENTS_H

#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"
#include "base/digest.h"
#include "checkpoint/catalog/listing.h"
#include "checkpoint/store.h"
#include "storage/index/documents.h"

struct layout;
struct name_map;

/* Checks and stores the body. Another body under the same name is ERROR_CONFLICT.
 * *summary is {"name", ...}; the caller ends it with json_decref. */
int documents_put(struct store *store, enum document_kind kind, const char *name, struct bytes body,
                  bool *created, json_t **summary, struct error *err);
/* Appends the body as it was uploaded or, with `format` "ckpt" or "strategy-json", a layout's
 * merged MindSpore strategy. *content_type is a literal. */
int documents_get(struct store *store, enum document_kind kind, const char *name,
                  const char *format, struct buffer *out, const char **content_type,
                  struct error *err);
int documents_delete(struct store *store, enum document_kind kind, const char *name,
                     struct error *err);
/* {"layouts" or "name_maps": [{"name", "bytes", "created_at"}], "next"}. */
int documents_list(struct store *store, enum document_kind kind, struct page page, json_t **out,
                   struct error *err);

/* Each gives a parsed document that the caller owns, and a digest of its content for ETags, which
 * may be NULL. The layout "replicated" is built in. An unknown name is ERROR_NOT_FOUND. */
int documents_load_layout(struct store *store, const char *name, struct layout **out,
                          struct digest *digest, struct error *err);
int documents_load_name_map(struct store *store, const char *name, struct name_map **out,
                            struct digest *digest, struct error *err);

#endif
