/* Opens a store with every part that its use cases keep in it, and closes it again. */
#ifndef CHECKPOINT_STORE_OPEN_H
#define CHECKPOINT_STORE_OPEN_H

#include "checkpoint/store.h"

struct store_options {
    const char *data_dir;
    const char *blobs_url;   /* NULL for the data folder. */
    const char *index_url;   /* NULL for SQLite in the data folder. */
    uint64_t max_bytes;      /* 0 for no cap. */
    uint64_t cache_bytes;    /* Local disk for remote blobs; 0 for the default. */
    size_t memory_bytes;     /* The budget for large buffers; 0 for the default. */
    int64_t open_ttl_ms;     /* 0 for the default, a day. */
    uint64_t hub_file_bytes; /* The hub shards a larger weights file; 0 for the default. */
    bool compress_off;       /* What is compressed stays so. */
    bool read_only;          /* For fsck and export: nothing is created or changed. */
    bool repair;             /* For fsck --repair: the store must exist, and takes no uploads. */
};

/* The caller owns *out and ends it with store_close, which accepts NULL. */
int store_open(const struct store_options *options, struct store **out, struct error *err);
void store_close(struct store *store);

#endif
