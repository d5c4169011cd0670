/* What a layout's or name map's name holds now, without reading its body. */
#ifndef STORAGE_INDEX_DOCUMENT_DIGESTS_H
#define STORAGE_INDEX_DOCUMENT_DIGESTS_H

#include "base/digest.h"
#include "storage/index/documents.h"

struct document_digest {
    bool found;
    struct digest digest; /* SHA-256 of the body. */
    uint64_t size;
};

/* One transaction. */
int index_document_digest(struct index *index, enum document_kind kind, const char *name,
                          struct document_digest *out, struct error *err);

#endif
