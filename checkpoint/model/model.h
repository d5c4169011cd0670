/* A committed version decoded: whole tensors, and the stored pieces that make up each.
 *
 * 1. A tensor's slices are distinct, and together they hold each of its elements exactly once.
 *    Slices may also hold padding, and may be empty. Only where a layout repeats heads inside a
 *    fused tensor do slices overlap; the earlier one counts.
 * 2. Every slice has at least one copy. A copy is a piece of one file: the slice's elements,
 *    densely and in row-major order unless it has strides.
 * 3. A model never changes, so threads may share it. It holds no lease: its reader does.
 *
 * Tensors that are cut alike share their `slices` and `files`, so a piece costs eight bytes, and
 * equal `slices` pointers mean equal cuts of equal shapes. */
#ifndef CHECKPOINT_MODEL_MODEL_H
#define CHECKPOINT_MODEL_MODEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/digest.h"
#include "base/role.h"
#include "base/tensor.h"
#include "checkpoint/record/file_record.h"
#include "reshard/selection.h"
#include "storage/index/files.h"

struct layout;
struct store;
struct version;

/* A file that holds weights. Any other file of the version is merely kept. */
struct model_file {
    const char *path;
    int64_t seq;
    int64_t rank; /* RANK_NONE only beside files that have one; a lone model is rank 0. */
    enum file_kind kind;
    struct file_map map;
};

struct model_slice {
    struct selection selection;
    /* Its copies are these entries of the tensor's `files` and `locations`, lowest rank first. */
    uint32_t first_copy, copy_count;
};

struct model_tensor {
    /* The whole tensor. `bytes` counts four an element under TENSOR_WIDE_BF16. Strings
     * and opaque tensors are never cut; this describes their lowest rank's copy. */
    struct tensor tensor;
    enum dtype stored_dtype; /* Of its pieces, if they are cast as they are read; else 0. */
    uint32_t slice_count;
    const struct model_slice *slices;
    const uint32_t *files; /* For each copy, an index into the model's files. */
    const uint64_t *locations;
    const uint64_t *const *strides; /* NULL, or for each copy what struct piece has. */
    /* Copies that should be equal are not known to be, so a reader needs replicas= to take the
     * first of each slice. Values may differ freely, so this is set for one only if another
     * rank's copy is no value. */
    bool differs;
    /* NULL, or why its one piece is not known to be the whole tensor, as a sentence that lacks its
     * subject. `differs` is then set too, so replicas= takes the piece as it is. */
    const char *unmerged;
    bool encrypted; /* Some copy is in an encrypted file. */
    /* For comparing tensors of one dtype, flags and shape, as their first copies give them. Equal
     * `content` means equal bytes. Unequal `content` means other bytes only if `placement_id` is
     * equal and not zero; it is zero where padding, encryption, a cast or a piece that is a view
     * could hide equal values. */
    struct digest content;
    uint64_t placement_id;

    /* The rest is this module's own. */
    const struct model_placement *placement;
    const bool *slice_differs; /* NULL if no slice's copies differ. */
    /* Further copies that are no part of the above: those of another shape, type or size, and
     * those that another stage cut in its own way. Only model_share and model_value use them. */
    const struct model_tensor *other;
};

struct model {
    size_t tensor_count;
    const struct model_tensor *tensors; /* Sorted by name, bytewise. */
    size_t file_count;
    const struct model_file *files; /* By rank, then path; those with no rank come last. */
    uint32_t rank_count;            /* Of the source; at least 1. */
    const struct layout *layout;    /* The source layout; `replicated` if the version has none. */
    /* The safetensors metadata on which all files that give a key agree, without the keys that
     * describe one file's bytes or cut: crc_num, remove_redundancy, DCP_* and Int4 marks. */
    size_t metadata_count;
    const struct file_pair *metadata;
    size_t missing_count;
    const char *const *missing; /* What allow_missing=tensors let pass, sorted. */
    /* Names the version and the layout that it is read under: a part of every view's ETag. */
    struct digest identity;
    /* Some question about it needs bytes that are encrypted, and it was built without their key.
     * Its names and shapes may be listed, but values come from model_open_with_key. */
    bool needs_key;
    bool described; /* See description.h. */
    struct model_private *own;
};

/* A model of a version, from the cache. `name` is that of model=, or NULL for the main one; it
 * fails as contents_choose does. `from` is NULL, "source" or a stored layout's name. The other
 * refusals are "not_committed", "unverified" (a file came without its key) and, only with no
 * `from`, "looks_unsplit". A `from` that does not fit the files fails as a commit under it would.
 * The caller ends *out with model_close, which accepts NULL. */
int model_open(const struct version *version, const char *name, const char *from,
               const struct model **out, struct error *err);
/* The same for a reader of values. `key` may be empty; one that does not open the files is left
 * for model_check_key to refuse. */
int model_open_with_key(const struct version *version, const char *name, const char *from,
                        struct bytes key, const struct model **out, struct error *err);
/* Offers the cache a model that commit built. */
void model_keep(struct store *store, const struct model *model);
/* Adds a reference and returns `model`. */
const struct model *model_retain(const struct model *model);
void model_close(const struct model *model);

/* NULL if there is none of that name. */
const struct model_tensor *model_find(const struct model *model, const char *name);
/* The model's names, for role_of. It borrows the model. */
struct role_lookup model_role_lookup(const struct model *model);
/* The weight that a tensor is optimizer state of; NULL if it is none, or the model lacks it. */
const struct model_tensor *model_weight_of(const struct model *model,
                                           const struct model_tensor *tensor);
/* Succeeds if `key`, which may be empty, opens every file; else fails as file_map_check_key. */
int model_check_key(const struct model *model, struct bytes key, struct error *err);

struct model_piece {
    const struct model_file *file;
    uint64_t location;
    const uint64_t *strides; /* As in struct piece. */
};

/* The slice's copy on `rank` if it has one there and the tensor's copies neither differ nor have
 * strides, else its first. `rank` may be RANK_NONE. */
struct model_piece model_slice_piece(const struct model *model, const struct model_tensor *tensor,
                                     size_t slice, int64_t rank);

/* For a tensor of which tensor_is_value holds: the copy that target rank `rank` gets, which is
 * that of source rank `rank` mod rank_count, else the first. *stored describes that copy, since
 * strings differ in length. `rank` may be RANK_NONE. */
struct model_piece model_value(const struct model *model, const struct model_tensor *tensor,
                               int64_t rank, struct tensor *stored);

/* What one source rank has of a tensor, for layout=source. */
struct model_share {
    bool held; /* If false, nothing else is set. */
    /* As in the rank's file: its own shape, type and size, and its stage's own layer number. */
    struct tensor tensor;
    struct selection selection;
    /* The rank's own copy or a replica's. `file` is NULL if no file has exactly this selection;
     * the reader then gathers it from the slices. */
    struct model_piece piece;
    /* The rank uploaded no copy and the others differ: the reader needs replicas=. */
    bool ambiguous;
};

/* `rank` is below rank_count. *out borrows from the model and the arena. */
int model_share(const struct model *model, const struct model_tensor *tensor, uint32_t rank,
                struct arena *arena, struct model_share *out, struct error *err);

#endif
