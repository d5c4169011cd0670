/* A layout answers one question: which selection of tensor T does rank R hold?
 *
 * Every kind (replicated, JSON rules, MindSpore strategies, PyTorch and MindFormers metadata) is a
 * `struct layout`. As a target it cuts whole tensors; as a source (layouts/source.h) it places the
 * pieces that ranks saved. Threads may share a layout through a const pointer. */
#ifndef LAYOUTS_LAYOUT_H
#define LAYOUTS_LAYOUT_H

#include "base/buffer.h"
#include "reshard/selection.h"

struct layout;

/* The values are stored. */
enum layout_kind {
    LAYOUT_REPLICATED,
    LAYOUT_RULES,
    LAYOUT_STRATEGY,
    LAYOUT_DCP,
    LAYOUT_MINDFORMERS,
};

/* The caller owns each new layout and ends it with layout_free, which accepts NULL. */

/* Every tensor whole on any number of ranks. */
int layout_new_replicated(struct layout **out, struct error *err);
/* Rules, a MindSpore strategy in protobuf or JSON, or a predict_strategy dict, told by content.
 * For several strategy files see layouts/mindspore/strategy.h. A bad body is ERROR_BAD_FORMAT. */
int layout_parse(struct bytes body, struct layout **out, struct error *err);
void layout_free(struct layout *layout);
/* About how many bytes of memory it takes. */
size_t layout_memory(const struct layout *layout);

/* Appends the form that a version stores. It holds what layout_fit found, equal layouts give
 * equal bytes, and every later build reads it the same way. */
int layout_serialize(const struct layout *layout, struct buffer *out, struct error *err);
int layout_deserialize(struct bytes stored, struct layout **out, struct error *err);

enum layout_kind layout_kind(const struct layout *layout);
/* "replicated", "rules", "mindspore", "pytorch" or "mindformers". */
const char *layout_kind_name(const struct layout *layout);
/* 0 if any number fits: `replicated`, until layout_fit gives it one. */
uint32_t layout_rank_count(const struct layout *layout);
uint32_t layout_stage_count(const struct layout *layout);

/* The tensors that the layout names one by one, sorted by name. Rules name none. */
size_t layout_tensor_count(const struct layout *layout);
const char *layout_tensor_name(const struct layout *layout, size_t index);
/* Whether the first `size` bytes of `name` are one of those names. */
bool layout_names(const struct layout *layout, const char *name, size_t size);
/* Whether a version may lack the tensor at that index: gradient accumulators, which jobs seldom
 * save. */
bool layout_tensor_is_optional(const struct layout *layout, size_t index);

struct layout_share {
    bool held;        /* False if the tensor belongs to another stage; the rest is then unset. */
    const char *name; /* What the rank calls it: the given name, or a copy with a local number. */
    struct selection selection; /* In normal form; possibly empty, possibly padded. */
};

/* Rank `rank`'s share, in the arena. A rank past the count is ERROR_BAD_REQUEST. A cut that does
 * not fit is ERROR_IMPOSSIBLE on every rank that holds the tensor, naming it and the sizes that
 * fit. Pass strings and other tensors that cannot be cut with shape []: a scalar is never cut.
 *
 * Optimizer state follows its weight. For such a tensor pass the `weight`, with its whole shape
 * and under the name that the layout sees; otherwise NULL. A fitted source knows it already. */
int layout_share(const struct layout *layout, uint32_t rank, const char *name, struct shape whole,
                 const struct tensor *weight, struct arena *arena, struct layout_share *out,
                 struct error *err);

#define LAYOUT_NOT_HELD UINT32_MAX

/* Replica groups, in a few nanoseconds a rank. Sets groups[r], for each r below `ranks`, to
 * LAYOUT_NOT_HELD or to the lowest rank that holds the same share as r. */
int layout_replica_groups(const struct layout *layout, const char *name, struct shape whole,
                          const struct tensor *weight, uint32_t ranks, uint32_t *groups,
                          struct error *err);

struct layout_parts {
    uint32_t dim;
    size_t count;
    const uint64_t *lengths; /* Borrowed from the layout. */
};

/* Whether a rule says that the whole tensor is several parts end to end. */
bool layout_parts(const struct layout *layout, const char *name, struct layout_parts *out);

#endif
