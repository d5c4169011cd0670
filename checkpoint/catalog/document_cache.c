#include "checkpoint/catalog/document_cache.h"

#include <pthread.h>

#include "base/mem.h"
#include "layouts/layout.h"
#include "layouts/name_map.h"
#include "storage/index/document_digests.h"

/* A parsed document is about as large as its body. The newest is kept whatever its size. */
enum { DOCUMENTS_MAX = 32, BODY_BYTES_MAX = 16 << 20 };

struct document_cache {
    pthread_mutex_t lock;
    struct parsed_document *kept[DOCUMENTS_MAX]; /* The most recently used first. */
    size_t count;
    pthread_mutex_t parsing; /* So that requests that arrive together parse a document once. */
};

int document_cache_new(struct document_cache **out, struct error *err)
{
    struct document_cache *cache = mem_alloc(1, sizeof *cache, err);

    if (!cache)
        return -1;
    pthread_mutex_init(&cache->lock, NULL);
    pthread_mutex_init(&cache->parsing, NULL);
    *out = cache;
    return 0;
}

void document_cache_free(struct document_cache *cache)
{
    if (!cache)
        return;
    for (size_t i = 0; i < cache->count; i++)
        document_cache_close(cache->kept[i]);
    pthread_mutex_destroy(&cache->parsing);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

void document_cache_close(struct parsed_document *document)
{
    if (!document || atomic_fetch_sub(&document->references, 1) > 1)
        return;
    layout_free(document->layout);
    name_map_free(document->name_map);
    free(document);
}

/* Called with the lock. Gives the caller a reference. */
static void put_first(struct document_cache *cache, size_t from, struct parsed_document *document)
{
    for (size_t i = from; i > 0; i--)
        cache->kept[i] = cache->kept[i - 1];
    cache->kept[0] = document;
    atomic_fetch_add(&document->references, 1);
}

static struct parsed_document *find(struct document_cache *cache, enum document_kind kind,
                                    const struct digest *digest)
{
    struct parsed_document *found = NULL;

    pthread_mutex_lock(&cache->lock);
    for (size_t i = 0; !found && i < cache->count; i++) {
        if (cache->kept[i]->kind == kind && digest_equal(&cache->kept[i]->digest, digest)) {
            found = cache->kept[i];
            put_first(cache, i, found);
        }
    }
    pthread_mutex_unlock(&cache->lock);
    return found;
}

static void keep(struct document_cache *cache, struct parsed_document *document)
{
    uint64_t bytes = document->body_size;
    size_t stay = 0;

    pthread_mutex_lock(&cache->lock);
    while (stay < cache->count && stay + 1 < DOCUMENTS_MAX &&
           bytes + cache->kept[stay]->body_size <= BODY_BYTES_MAX)
        bytes += cache->kept[stay++]->body_size;
    while (cache->count > stay)
        document_cache_close(cache->kept[--cache->count]);
    put_first(cache, cache->count++, document);
    pthread_mutex_unlock(&cache->lock);
}

static int parse(struct store *store, enum document_kind kind, const char *name, uint64_t size,
                 struct parsed_document **out, struct error *err)
{
    struct parsed_document *document = mem_alloc(1, sizeof *document, err);

    if (!document)
        return -1;
    document->kind = kind;
    document->body_size = size;
    atomic_init(&document->references, 1);
    if ((kind == DOCUMENT_LAYOUT
             ? documents_load_layout(store, name, &document->layout, &document->digest, err)
             : documents_load_name_map(store, name, &document->name_map, &document->digest, err)) <
        0) {
        free(document);
        return -1;
    }
    *out = document;
    return 0;
}

int document_cache_open(struct store *store, enum document_kind kind, const char *name,
                        struct parsed_document **out, struct error *err)
{
    struct document_cache *cache = store->documents;
    struct document_digest stored;
    struct parsed_document *document = NULL;
    int rc = 0;

    if (index_document_digest(store->index, kind, name, &stored, err) < 0)
        return -1;
    if (!stored.found) /* It is built in, or unknown. */
        return parse(store, kind, name, 0, out, err);
    document = find(cache, kind, &stored.digest);
    if (!document) {
        pthread_mutex_lock(&cache->parsing);
        document = find(cache, kind, &stored.digest);
        if (!document && (rc = parse(store, kind, name, stored.size, &document, err)) == 0)
            keep(cache, document);
        pthread_mutex_unlock(&cache->parsing);
    }
    if (rc == 0)
        *out = document;
    return rc;
}
