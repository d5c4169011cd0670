/* Compressing one version: its files' records give each blob a dtype, a twin and a master. */
#ifndef CHECKPOINT_UPKEEP_COMPRESS_VERSION_H
#define CHECKPOINT_UPKEEP_COMPRESS_VERSION_H

#include "checkpoint/store.h"
#include "storage/compressor.h"

/* It goes file by file, and is safe to run again. It takes no lease: once the version has been
 * collected, it ends with ERROR_NOT_FOUND or does nothing. */
int compress_version(struct store *store, const struct compressor *compressor, int64_t version,
                     struct error *err);

#endif
