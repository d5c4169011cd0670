/* What every kind of layout provides. Private to this folder. */
#ifndef LAYOUTS_KIND_H
#define LAYOUTS_KIND_H

#include "layouts/source.h"
#include "proto/layout.pb-c.h"

struct holding;

struct layout_ops {
    const char *name;
    /* The three questions of layout.h and source.h. Ranks are in range, and the caller puts the
     * tensor's name in front of a message. */
    int (*share)(const struct layout *layout, uint32_t rank, const char *name, struct shape whole,
                 struct arena *arena, struct layout_share *out, struct error *err);
    int (*groups)(const struct layout *layout, const char *name, struct shape whole, uint32_t ranks,
                  uint32_t *groups, struct arena *arena, struct error *err);
    int (*place)(const struct layout *layout, const struct layout_pieces *in, struct arena *arena,
                 struct layout_placement *out, struct error *err);
    /* For kinds that answer those three through layouts/mesh.h: which stages hold a tensor, cut
     * how. `shape` is one piece's if `is_piece`, and else the whole tensor's. */
    int (*resolve)(const struct layout *layout, const char *name, struct shape shape, bool is_piece,
                   struct arena *arena, struct holding *out, struct error *err);
    /* Each may be NULL. `store` fills its own fields, from the arena or by borrowing. */
    int (*fit)(struct layout *layout, const struct layout_job *job, struct error *err);
    int (*store)(const struct layout *layout, struct arena *arena, StoredLayout__Layout *out,
                 struct error *err);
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
    union {
        struct rules *rules;
        struct strategy *strategy;
        struct box_layout *listed;
    };
};

/* A layout of one stage and no size, with `*state` pointing to `state_size` zeroed bytes. */
int layout_new(enum layout_kind kind, const struct layout_ops *ops, size_t state_size, void **state,
               struct layout **out, struct error *err);
/* Hands over the layout if `rc` is 0 and frees it otherwise. Returns `rc`. */
int layout_finish(struct layout *layout, int rc, struct layout **out);
/* Refuses a name that no tensor can have. */
int layout_check_name(const char *name, struct error *err);

#define layout_mismatch(err, ...) error_set_code(err, CODE_LAYOUT_MISMATCH, __VA_ARGS__)

#endif
