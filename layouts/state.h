/* How optimizer state follows its weight through a layout. Private to this folder.
 *
 * A target layout is told each tensor's weight by its caller. A source layout learns them all in
 * layout_fit, from the names and shapes of the job's pieces, and is stored with what it learned.
 * From then on it never asks base/role.h, so a later convention cannot change a stored version. */
#ifndef LAYOUTS_STATE_H
#define LAYOUTS_STATE_H

#include "base/role.h"
#include "layouts/source.h"
#include "proto/layout.pb-c.h"

/* The values are stored. */
enum state_cut {
    STATE_UNRELATED,   /* It follows no weight. */
    STATE_AS_WEIGHT,   /* Optimizer sharding included. */
    STATE_UNOPTIMIZED, /* As the weight, but without optimizer sharding. */
    STATE_WHOLE,       /* Whole, on the stages that hold the weight. */
    /* Factored state is cut as the weight in the dimensions that it has. It lacks the last or the
     * next to last, or keeps that one with a length of 1. */
    STATE_LACKS_LAST,
    STATE_ONE_IN_LAST,
    STATE_LACKS_NEXT_TO_LAST,
    STATE_ONE_IN_NEXT_TO_LAST,
    STATE_CUT_COUNT,
};

struct state_link {
    enum state_cut cut;
    const char *weight; /* Its name; NULL with STATE_UNRELATED. */
    bool observed;      /* The cut comes from the shapes of a job's pieces. */
};

/* The state of the weight SCOPE + NAME is called PREFIX + NAME + SUFFIX. */
struct state_naming {
    const char *prefix, *suffix, *scope;
    enum state_cut cut;
};

/* A tensor that is not read as its name suggests. */
struct state_exception {
    const char *name;
    enum state_cut cut;
    uint32_t naming;
};

/* What a source layout has learned. A zeroed one has learned nothing yet. */
struct job_state {
    bool known;
    bool first_reading; /* Stored before layouts recorded their namings. */
    struct state_naming *namings;
    size_t naming_count, naming_capacity;
    struct state_exception *exceptions; /* By name. */
    size_t exception_count, exception_capacity;
};

/* `weight` is as in layout_share. The link's name is borrowed, or lives in the arena. */
int state_link_find(const struct layout *layout, const char *name, struct shape shape,
                    const struct tensor *weight, struct arena *arena, struct state_link *out,
                    struct error *err);
/* The link by the role that the look-up gives, with no regard to shapes. */
int state_link_by_name(const char *name, struct role_lookup lookup, struct arena *arena,
                       struct state_link *out, struct error *err);

int state_learn(struct layout *layout, const struct layout_job *job, struct error *err);
int state_store(const struct layout *layout, struct arena *arena, StoredLayout__Layout *out,
                struct error *err);
int state_restore(struct layout *layout, const StoredLayout__Layout *stored, struct error *err);

#endif
