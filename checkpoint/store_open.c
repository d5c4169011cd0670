#include "checkpoint/store_open.h"

#include "base/budget.h"
#include "base/cache.h"
#include "base/keyed_lock.h"
#include "base/mem.h"
#include "checkpoint/catalog/cleanup_queue.h"
#include "checkpoint/catalog/watch.h"
#include "checkpoint/export/packs/hub_digests.h"
#include "checkpoint/export/patch/patch_cache.h"
#include "checkpoint/upkeep/inventory_thread.h"
#include "checkpoint/upkeep/upkeep.h"
#include "storage/storage.h"

enum { DEFAULT_MEMORY_BYTES = 1 << 30, DEFAULT_OPEN_TTL_MS = 24 * 60 * 60 * 1000 };

/* Cached values that nobody holds take at most a quarter of the memory budget. */
enum { CACHE_DIVISOR = 4 };

/* Patches that nobody reads take at most this part of it. */
enum { PATCHES_DIVISOR = 32 };

/* huggingface_hub refuses to download a larger file over plain HTTP. */
#define DEFAULT_HUB_FILE_BYTES UINT64_C(50000000000)

static int open_storage(struct store *store, const struct store_options *options, struct error *err)
{
    struct storage_options storage = {
        .data_dir = options->data_dir,
        .blobs_url = options->blobs_url,
        .index_url = options->index_url,
        .max_bytes = options->max_bytes,
        .cache_bytes = options->cache_bytes,
        .budget = store->budget,
        .read_only = options->read_only,
        .repair = options->repair,
    };

    if (storage_open(&storage, &store->storage, err) < 0)
        return -1;
    store->index = storage_index(store->storage);
    return 0;
}

int store_open(const struct store_options *options, struct store **out, struct error *err)
{
    size_t memory = options->memory_bytes ? options->memory_bytes : DEFAULT_MEMORY_BYTES;
    struct store *store = mem_alloc(1, sizeof *store, err);

    if (!store)
        return -1;
    store->open_ttl_ms = options->open_ttl_ms ? options->open_ttl_ms : DEFAULT_OPEN_TTL_MS;
    store->hub_file_bytes =
        options->hub_file_bytes ? options->hub_file_bytes : DEFAULT_HUB_FILE_BYTES;
    store->compresses = !options->compress_off;
    store->catch_up = inventory_thread_catch_up;
    if (budget_new(memory, &store->budget, err) < 0 ||
        cache_new(store->budget, memory / CACHE_DIVISOR, &store->cache, err) < 0 ||
        open_storage(store, options, err) < 0 || keyed_lock_new(&store->commits, err) < 0 ||
        keyed_lock_new(&store->view_digests, err) < 0 ||
        patch_cache_new(memory / PATCHES_DIVISOR, &store->patches, err) < 0 ||
        watches_new(&store->watches, err) < 0 || cleanup_queue_new(&store->cleanup, err) < 0 ||
        upkeep_new(&store->upkeep, err) < 0 || hub_digests_new(&store->hub_digests, err) < 0 ||
        inventory_thread_new(&store->inventories, err) < 0) {
        store_close(store);
        return -1;
    }
    *out = store;
    return 0;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    inventory_thread_free(store->inventories);
    hub_digests_free(store->hub_digests);
    upkeep_free(store->upkeep);
    cleanup_queue_free(store->cleanup);
    watches_free(store->watches);
    patch_cache_free(store->patches);
    keyed_lock_free(store->view_digests);
    keyed_lock_free(store->commits);
    storage_close(store->storage);
    cache_free(store->cache);
    budget_free(store->budget);
    free(store);
}
