/* The .metadata file of a PyTorch distributed checkpoint. It names each tensor and each other
 * value, and says which span of which .distcp file holds each chunk. */
#ifndef FORMATS_PYTORCH_DISTCP_H
#define FORMATS_PYTORCH_DISTCP_H

#include "formats/pytorch/pickle.h"

/* The bytes of one torch.save archive. */
struct distcp_span {
    size_t file; /* An index into `files`. */
    uint64_t offset, size;
};

struct distcp_file {
    const char *path; /* From the folder of .metadata. */
    uint64_t bytes;   /* The end of its last span. */
};

struct distcp_chunk {
    const uint64_t *offsets, *sizes; /* One for each dimension. The box lies inside the tensor. */
    struct distcp_span span;
};

struct distcp_item {
    const char *name;
    bool is_tensor;
    struct distcp_span span; /* Of a value that is no tensor. The rest is for tensors. */
    struct shape shape;
    enum dtype dtype;            /* DTYPE_NONE for one that only PyTorch's files hold. */
    struct distcp_chunk *chunks; /* Without the empty ones. */
    size_t chunk_count;
};

struct distcp_metadata {
    struct distcp_item *items;
    size_t item_count;
    struct distcp_file *files;
    size_t file_count;
    const char *transform; /* NULL, or how some spans are encoded, such as "stream.zstd/1". */
};

/* Whether a file that starts with these bytes is such metadata. */
bool distcp_is_metadata(struct bytes start);
/* *out lives in the arena. Fails as pickle_read does. */
int distcp_metadata_read(struct bytes input, struct arena *arena, struct distcp_metadata *out,
                         struct error *err);
/* Reads the pickle of the archive in a span. */
int distcp_value_read(struct bytes archive, struct arena *arena, struct pickle *out,
                      struct error *err);

#endif
