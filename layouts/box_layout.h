/* Layouts that list, for each tensor, the box that each rank holds. PyTorch's and MindFormers'
 * metadata are both read into one. */
#ifndef LAYOUTS_BOX_LAYOUT_H
#define LAYOUTS_BOX_LAYOUT_H

#include "base/table.h"
#include "layouts/kind.h"

struct box_layout_holder {
    uint32_t rank;
    uint32_t ndim;
    uint32_t slice;      /* Equal for equal boxes, once finished. */
    const uint64_t *box; /* Offsets, then lengths. */
};

struct box_layout_tensor {
    const char *name;
    uint32_t ndim;
    uint64_t *whole;                   /* It grows to hold every box. */
    struct box_layout_holder *holders; /* By rank, once finished. */
    size_t holder_count, holder_capacity;
    uint32_t slice_count;
};

struct box_layout_file {
    const char *name;
    uint32_t rank;
};

struct box_layout {
    struct box_layout_tensor *tensors; /* By name, once finished. */
    size_t tensor_count, tensor_capacity;
    struct table by_name;
    struct box_layout_file *files;
    size_t file_count, file_capacity;
    struct table by_file;
};

int box_layout_new(enum layout_kind kind, struct layout **out, struct error *err);
/* Finds or adds a tensor of at least that shape. The pointer holds until the next call. */
int box_layout_tensor(struct layout *layout, const char *name, struct shape least,
                      struct box_layout_tensor **out, struct error *err);
/* Copies a box into the layout, to be given to any number of holders. */
const uint64_t *box_layout_box(struct layout *layout, struct box_layout_tensor *tensor,
                               const uint64_t *offsets, const uint64_t *lengths, struct error *err);
int box_layout_hold(struct layout *layout, struct box_layout_tensor *tensor, uint64_t rank,
                    const uint64_t *box, struct error *err);
int box_layout_add_file(struct layout *layout, const char *name, uint32_t rank, struct error *err);
int box_layout_finish(struct layout *layout, struct error *err);
int box_layout_restore(const StoredLayout__Layout *stored, struct layout **out, struct error *err);

/* For struct layout_ops. */
int box_layout_share(const struct layout *layout, uint32_t rank,
                     const struct layout_subject *subject, struct arena *arena,
                     struct layout_share *out, struct error *err);
int box_layout_groups(const struct layout *layout, const struct layout_subject *subject,
                      uint32_t ranks, uint32_t *groups, struct arena *arena, struct error *err);
int box_layout_place(const struct layout *layout, const struct layout_pieces *in,
                     struct arena *arena, struct layout_placement *out, struct error *err);

#endif
