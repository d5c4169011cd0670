/* Process-wide counters that the lower layers raise and /metrics reports. */
#ifndef BASE_METRICS_H
#define BASE_METRICS_H

#include <stdint.h>

enum counter {
    COUNTER_BLOBS_WRITTEN,
    COUNTER_BLOB_BYTES_WRITTEN,
    COUNTER_BLOB_BYTES_MATCHED,
    COUNTER_BASE_BYTES,
    COUNTER_BLOBS_DAMAGED,
    COUNTER_COMMITS,
    COUNTER_VERSIONS_RETIRED,
    COUNTER_PATCHES,
    COUNTER_COLLECTIONS,
    COUNTER_COLLECTED_BYTES,
    COUNTER_SCRUBBED_BYTES,
    COUNTER_COMPRESSED_BYTES,
    COUNTER_DECODED_BYTES,
    COUNTER_CACHE_HITS,
    COUNTER_CACHE_MISSES,
    COUNTER_REMOTE_BYTES_READ,
    COUNTER_REMOTE_RETRIES,
    COUNTER_COUNT,
};

void metrics_add(enum counter counter, uint64_t amount);
uint64_t metrics_get(enum counter counter);
/* The Prometheus name, such as "ckptd_commits_total", and its help line. */
const char *metrics_name(enum counter counter);
const char *metrics_help(enum counter counter);

#endif
