/* The version's tensors as an engine plan finds them, and the account of what became of each. */
#ifndef ENGINES_SOURCES_H
#define ENGINES_SOURCES_H

#include "base/table.h"
#include "engines/engine.h"

/* A zeroed one is safe to release. */
struct sources {
    const struct engine_request *request;
    struct arena *arena; /* The plan's. */
    struct table by_name;
    const char **fates; /* For each source: NULL until it is used or dropped. */
    const char **missing;
    size_t missing_count, missing_capacity;
};

int sources_init(struct sources *sources, const struct engine_request *request, struct arena *arena,
                 struct error *err);
void sources_release(struct sources *sources);

bool sources_find(const struct sources *sources, const char *name, size_t *index);
/* Checks a source against what the config says of it, and counts it as used.
 * DTYPE_NONE stands for any of the castable dtypes. */
int sources_use(struct sources *sources, size_t index, enum dtype dtype, struct shape shape,
                struct error *err);
/* Refuses unless the source is known to be these lengths end to end along the axis. Its layout's
 * parts can show that. If checkpoints of the family come joined, so can its stored name. */
int sources_check_order(const struct sources *sources, size_t index, uint32_t axis,
                        const uint64_t *lengths, size_t count, bool comes_joined,
                        struct error *err);
/* `reason` is a string literal. */
void sources_drop(struct sources *sources, size_t index, const char *reason);
/* Refuses, unless the request asks for a list. */
int sources_note_missing(struct sources *sources, const char *name, struct error *err);

/* Drops the training state, refuses whatever else is left, and fills in the plan's two lists. */
int sources_finish(struct sources *sources, struct engine_plan *plan, struct error *err);

#endif
