/* Layouts whose ranks form stages over a device mesh. Such a kind only says which stages hold a
 * tensor and how each cuts it; these functions do the rest. */
#ifndef LAYOUTS_MESH_H
#define LAYOUTS_MESH_H

#include "layouts/kind.h"
#include "layouts/split_rule.h"

#define EVERY_STAGE UINT32_MAX

struct stage_split {
    uint32_t stage; /* Or EVERY_STAGE, which then stands alone. */
    struct split_rule cut;
};

/* place_key.c lists every field of this, and of what it points to. */
struct holding {
    size_t count;                     /* At least one. */
    const struct stage_split *stages; /* Ascending. */
    bool strays_are_copies; /* Other stages may have saved the tensor too, if it is uncut. */
    bool saved_whole;       /* As in struct layout_placement. */
    struct shape recorded;  /* The whole shape, if the layout has it; else no dimensions. */
};

/* Whole on every rank. */
struct holding holding_everywhere(void);
/* Gives every stage of a holding the same cut. */
int holding_recut(struct holding *holding, struct split_rule cut, struct arena *arena,
                  struct error *err);
/* The index of the cut that a rank's stage uses, or `count` if that stage has none. */
size_t holding_find(const struct holding *holding, const struct layout *layout, uint32_t rank);
uint32_t mesh_place_of(const struct layout *layout, uint32_t rank);

/* A holding laid on a whole shape. Stages that cut alike give their slices the same numbers. */
struct fitted_holding {
    struct fitted_split *cuts;
    uint32_t *first_slice; /* For each cut, what to add to its own slice numbers. */
    uint32_t slice_count;
};

int holding_fit(const struct holding *holding, struct shape whole, struct arena *arena,
                struct fitted_holding *out, struct error *err);

/* The holding of a saved tensor, whose lowest rank's piece has that shape. */
int mesh_resolve_piece(const struct layout *layout, const char *name, struct shape lowest,
                       struct arena *arena, struct holding *out, struct error *err);

/* For struct layout_ops. */
int mesh_resolve_whole(const struct layout *layout, const struct layout_subject *subject,
                       struct arena *arena, struct holding *out, struct error *err);
int mesh_share(const struct layout *layout, uint32_t rank, const struct layout_subject *subject,
               struct arena *arena, struct layout_share *out, struct error *err);
int mesh_groups(const struct layout *layout, const struct layout_subject *subject, uint32_t ranks,
                uint32_t *groups, struct arena *arena, struct error *err);
int mesh_place(const struct layout *layout, const struct layout_pieces *in, struct arena *arena,
               struct layout_placement *out, struct error *err);

#endif
