/* What commit settled about a version. proto/version_record.proto is the stored form. */
#ifndef CHECKPOINT_CATALOG_VERSION_RECORD_H
#define CHECKPOINT_CATALOG_VERSION_RECORD_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"

/* Whether a version has views. The values are stored. */
enum version_readiness {
    VERSION_READY,
    VERSION_UNDECIDED,  /* Its tensors may be whole or slices: a reader must say from=. */
    VERSION_UNVERIFIED, /* A file came without its key. */
    VERSION_NO_WEIGHTS,
    VERSION_READINESS_COUNT,
};

/* A file that holds weights. */
struct version_source {
    const char *path;
    int64_t rank;
    uint32_t *skipped; /* Places of the pieces that are no part of the model, ascending. */
    size_t skipped_count;
};

/* Everything is borrowed. */
struct version_record {
    enum version_readiness readiness;
    const struct version_source *sources;
    size_t source_count;
    struct bytes layout;
    uint32_t job_ranks;
    bool allow_missing_tensors;
    uint64_t fingerprint;
    struct bytes description;
};

/* Appends the stored form. */
int version_record_encode(const struct version_record *record, struct buffer *out,
                          struct error *err);
/* *out lives in the arena. A record that fails its checksum is ERROR_DAMAGED. */
int version_record_decode(struct bytes encoded, struct arena *arena, struct version_record *out,
                          struct error *err);

/* Sets the keys of a manifest that commit decides: "metadata", "values", "warnings" (the files'
 * own included) and "source": {"kind", "layout", "ranks", "files"}. */
int version_record_describe(struct bytes encoded, json_t *manifest, struct error *err);

#endif
