/* A model in the making: the pieces of a version's weights files, grouped by tensor.
 * It copies what it needs from each file record, so only one need be in memory at a time. */
#ifndef CHECKPOINT_MODEL_BUILDER_H
#define CHECKPOINT_MODEL_BUILDER_H

#include "base/table.h"
#include "checkpoint/catalog/version_record.h"
#include "checkpoint/model/description.h"
#include "checkpoint/model/model.h"

/* Fifteen bytes of a SHA-256 tell copies apart, and keep a piece to 40 bytes. */
enum { BUILDER_DIGEST_SIZE = 15 };

struct builder_piece {
    uint64_t location;
    const uint64_t *strides; /* This and `is_view` are as in struct piece. */
    uint32_t file;
    uint32_t form; /* Into `forms`: its shape, type and size. */
    uint8_t digest[BUILDER_DIGEST_SIZE];
    bool is_view;
};

struct builder_tensor {
    const char *name;             /* Global. */
    struct builder_piece *pieces; /* In the order of their files; at most one per rank. */
    uint32_t count, capacity;
    bool incremental;
    const struct described_tensor *described; /* If it is set, the pieces are in its order. */
};

struct builder_pair {
    struct file_pair pair;
    bool disputed;
};

/* A zeroed builder is ready once `layout` is set. */
struct model_builder {
    struct layout *layout; /* Owned. */
    /* The files are numbered shards, which repeat nothing unless they come from two saves. */
    bool of_shards;
    struct arena kept; /* What the model takes over: names, files, strides and metadata. */
    struct arena arena;

    struct model_file *files;
    size_t file_count, file_capacity;

    struct builder_tensor *tensors;
    size_t tensor_count, tensor_capacity;
    struct table by_name;
    size_t next_tensor; /* Ranks list their tensors in one order, so this is the likely next. */

    struct tensor *forms; /* They have no names. */
    size_t form_count, form_capacity;
    struct table by_form;

    struct builder_pair *metadata;
    size_t metadata_count, metadata_capacity;
    struct table by_key;

    /* See described.h. */
    const struct description *description;
    struct described_use *uses; /* By file. */
    size_t *use_ends;           /* For each file. */
};

/* Adds a file's pieces. Files come by rank, those with none last. One tensor in two files of a rank
 * is ERROR_CONFLICT, unless their bytes are equal and they are no shards. */
int model_builder_add(struct model_builder *builder, const struct model_source *source, int64_t seq,
                      const struct file_record *record, struct error *err);

/* The steps of that: each adds one thing, unless the builder has it already. */
int model_builder_file(struct model_builder *builder, const struct model_source *source,
                       int64_t seq, const struct file_record *record, struct error *err);
struct builder_tensor *model_builder_tensor(struct model_builder *builder, const char *name,
                                            struct error *err);
int model_builder_form(struct model_builder *builder, const struct tensor *tensor, uint32_t *out,
                       struct error *err);

/* Fits the layout to the files, once all are added. `job_ranks` is 0 if it is not known. */
int model_builder_fit(struct model_builder *builder, uint32_t job_ranks, struct error *err);

/* The shape that a layout is shown: none for what cannot be cut. */
struct shape model_builder_layout_shape(const struct tensor *form);

void model_builder_release(struct model_builder *builder);

#endif
