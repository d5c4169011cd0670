#include "base/metrics.h"

#include <stdatomic.h>

static const struct {
    const char *name;
    const char *help;
} COUNTERS[COUNTER_COUNT] = {
    [COUNTER_BLOBS_WRITTEN] = {"ckptd_blobs_written_total", "Blobs that were new to the store."},
    [COUNTER_BLOB_BYTES_WRITTEN] = {"ckptd_blob_written_bytes_total",
                                    "Uploaded bytes that were new to the store."},
    [COUNTER_BLOB_BYTES_MATCHED] = {"ckptd_blob_deduplicated_bytes_total",
                                    "Uploaded bytes that the store already held."},
    [COUNTER_BASE_BYTES] = {"ckptd_upload_base_bytes_total",
                            "Bytes of uploads that were taken from a base and not sent."},
    [COUNTER_BLOBS_DAMAGED] = {"ckptd_blobs_damaged_total", "Blobs found missing or damaged."},
    [COUNTER_COMMITS] = {"ckptd_commits_total", "Versions committed."},
    [COUNTER_VERSIONS_RETIRED] = {"ckptd_versions_retired_total", "Versions deleted by retention."},
    [COUNTER_PATCHES] = {"ckptd_patches_total", "Patches made, each by comparing two views."},
    [COUNTER_COLLECTIONS] = {"ckptd_collections_total", "Finished runs of the collector."},
    [COUNTER_COLLECTED_BYTES] = {"ckptd_collected_bytes_total", "Bytes freed by the collector."},
    [COUNTER_SCRUBBED_BYTES] = {"ckptd_scrubbed_bytes_total", "Bytes hashed again by scrub."},
    [COUNTER_COMPRESSED_BYTES] = {"ckptd_compressed_bytes_total",
                                  "Plain bytes of the blobs that were compressed."},
    [COUNTER_DECODED_BYTES] = {"ckptd_decoded_bytes_total",
                               "Plain bytes decoded from compressed blobs and their bases."},
    [COUNTER_CACHE_HITS] = {"ckptd_cache_hits_total", "Remote blobs found in the local cache."},
    [COUNTER_CACHE_MISSES] = {"ckptd_cache_misses_total", "Blobs fetched from the object store."},
    [COUNTER_REMOTE_BYTES_READ] = {"ckptd_remote_read_bytes_total",
                                   "Bytes read from the object store."},
    [COUNTER_REMOTE_RETRIES] = {"ckptd_remote_retries_total",
                                "Calls to a remote back end that were tried again."},
};

static _Atomic uint64_t values[COUNTER_COUNT];

void metrics_add(enum counter counter, uint64_t amount)
{
    atomic_fetch_add_explicit(&values[counter], amount, memory_order_relaxed);
}

uint64_t metrics_get(enum counter counter)
{
    return atomic_load_explicit(&values[counter], memory_order_relaxed);
}

const char *metrics_name(enum counter counter)
{
    return COUNTERS[counter].name;
}

const char *metrics_help(enum counter counter)
{
    return COUNTERS[counter].help;
}
