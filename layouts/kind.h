/* What every kind of layout provides. Private to this folder. */
#ifndef LAYOUTS_KIND_H
#define LAYOUTS_KIND_H

#include "layouts/source.h"
#include "layouts/state.h"
#include "proto/layout.pb-c.h"

struct holding;

/* The tensor that a question is about. */
struct layout_subject {
    const char *name;
    struct shape shape;
    bool is_piece; /* The shape is one piece's, and not the whole tensor's. */
    struct state_link link;
};

struct layout_ops {
    const char *name;
    /* The three questions of layout.h and source.h. Ranks are in range, and the caller puts the
     * tensor's name in front of a message. */
    int (*share)(const struct layout *layout, uint32_t rank, const struct layout_subject *subject,
                 struct arena *arena, struct layout_share *out, struct error *err);
    int (*groups)(const struct layout *layout, const struct layout_subject *subject, uint32_t ranks,
                  uint32_t *groups, struct arena *arena, struct error *err);
    int (*place)(const struct layout *layout, const struct layout_pieces *in, struct arena *arena,
                 struct layout_placement *out, struct error *err);
    /* For kinds that answer those three through layouts/mesh.h: which stages hold a tensor, cut
     * how. */
    int (*resolve)(const struct layout *layout, const struct layout_subject *subject,
                   struct arena *arena, struct holding *out, struct error *err);
    /* Each may be NULL. `store` fills its own fields, from the arena or by borrowing. */
    int (*fit)(struct layout *layout, const struct layout_job *job, struct error *err);
    int (*store)(const struct layout *layout, struct arena *arena, StoredLayout__Layout *out,
                 struct error *err);
    /* How a piece of optimizer state is cut, where equal shapes do not tell all. `weight` is the
     * piece of its weight, or NULL if the job saved none. */
    enum state_cut (*observe)(const struct layout *layout, const struct tensor *piece,
                              const struct tensor *weight);
    void (*release)(struct layout *layout);
};

struct layout {
    enum layout_kind kind;
    const struct layout_ops *ops;
    struct arena arena;  /* Holds everything below. */
    uint32_t stage_size; /* Ranks in each stage; 0 if any number fits. */
    uint32_t stage_count;
    const char **names; /* Sorted. */
    size_t name_count;
    struct job_state job_state;
    union {
        struct rules *rules;
        struct strategy *strategy;
        struct box_layout *boxes;
    };
};

/* A layout of one stage and no size, with `*state` pointing to `state_size` zeroed bytes. */
int layout_new(enum layout_kind kind, const struct layout_ops *ops, size_t state_size, void **state,
               struct layout **out, struct error *err);
/* Hands over the layout if `rc` is 0 and frees it otherwise. Returns `rc`. */
int layout_finish(struct layout *layout, int rc, struct layout **out);
static inline bool has_one_element(struct shape shape)
{
    uint64_t count;

    return shape_elements(shape, &count) && count == 1;
}
/* Refuses a name that no tensor can have. */
int layout_check_name(const char *name, struct error *err);

#define layout_mismatch(err, ...) error_set_code(err, CODE_LAYOUT_MISMATCH, __VA_ARGS__)
#define layout_undecodable(err) error_set(err, ERROR_DAMAGED, "the stored layout cannot be decoded")

#endif
