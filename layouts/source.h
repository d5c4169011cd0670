/* A layout as a source: from the pieces that ranks saved to whole tensors.
 *
 * The order of calls is layout_global_name for each piece, layout_fit once, then layout_place for
 * each tensor. Serialize the layout after layout_fit; a deserialized one needs no second fit. */
#ifndef LAYOUTS_SOURCE_H
#define LAYOUTS_SOURCE_H

#include "base/buffer.h"
#include "layouts/layout.h"

/* Whether any rank's names differ from the global ones. If not, skip layout_global_name. */
bool layout_renames(const struct layout *layout);
/* The global name of what a rank calls `local`: `local` itself, or a copy in the arena. */
int layout_global_name(const struct layout *layout, uint32_t rank, const char *local,
                       struct arena *arena, const char **out, struct error *err);

struct layout_job {
    uint32_t ranks; /* The job's size as the user stated it, or 0. */
    /* One piece of each tensor, the lowest rank's, under its global name. Only name and shape
     * are read. */
    const struct tensor *samples;
    size_t sample_count;
};

/* Works out what a layout leaves to the job: the size of `replicated`, of PyTorch metadata and of a
 * pipeline-only strategy, and which tensors are optimizer state that is cut like its
 * weight. A size that the layout does not account for is ERROR_CONFLICT. */
int layout_fit(struct layout *layout, const struct layout_job *job, struct error *err);

struct layout_piece {
    uint32_t rank;
    struct shape shape; /* [] for a string or another tensor that cannot be cut. */
};

struct layout_pieces {
    const char *name;                  /* Global. */
    const struct layout_piece *pieces; /* At least one, in any order. */
    size_t count;
};

struct layout_placement {
    struct shape whole;
    /* Selections in normal form, each held by at least one piece. Only empty ones can be equal. */
    const struct selection *slices;
    size_t slice_count;
    /* The first `cover_count` slices make up the tensor; coverage_prove tells if one is missing.
     * The rest are another cut of the same values, by a second stage that shares the tensor. */
    size_t cover_count;
    const uint32_t *slice_of; /* For each piece, its slice. */
    bool split;               /* Whether the layout cuts this tensor at all. */
    /* Slices share elements on purpose, as fused QKV with repeated KV heads does. */
    bool overlapping;
    /* The strategy describes slices, but it also records the whole shape and every piece has that
     * shape. The pieces are placed whole. */
    bool saved_whole;
    /* The layout states a whole length that it cuts, so pieces that fit it are surely slices. */
    bool sized;
};

/* Places one tensor, in time linear in its pieces. The result lives in the arena or the layout.
 * Failures are ERROR_CONFLICT and name the tensor: "layout_mismatch" if a piece's rank or shape
 * contradicts the layout, "incomplete" if the whole shape depends on a share that nobody uploaded.
 */
int layout_place(const struct layout *layout, const struct layout_pieces *in, struct arena *arena,
                 struct layout_placement *out, struct error *err);
/* Appends all that layout_place takes from a tensor's name, given the shape of its lowest rank's
 * piece: two tensors with equal keys and equal pieces are placed alike. No key begins with another.
 * It appends nothing if the layout places each tensor on its own, or refuses this one. */
int layout_place_key(const struct layout *layout, const char *name, struct shape lowest,
                     struct arena *arena, struct buffer *key, struct error *err);

#endif
