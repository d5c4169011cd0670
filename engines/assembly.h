/* Makes the tensors of one rank out of the version's: finds each member of a module, whether it is
 * stored alone or joined, takes the rank's share of it, and joins the shares as the engine does. */
#ifndef ENGINES_ASSEMBLY_H
#define ENGINES_ASSEMBLY_H

#include "engines/config.h"
#include "engines/sources.h"

/* Room for any name that the tables make. */
enum { ASSEMBLY_NAME_SIZE = 192 };

struct assembly {
    const struct engine_config *config;
    struct sources *sources;
    uint64_t tp, tensor_rank;
    enum dtype model_dtype;     /* Follows the embedding and the head once they are added. */
    struct named_expr *tensors; /* In the plan's arena. */
    size_t count, capacity;
};

/* One tensor to make. Its names, and those of the module, all follow `prefix`. */
struct tensor_spec {
    const char *prefix;
    const char *name;
    const struct module *module;
    const struct form *form;
    size_t first_member, member_count; /* The members to join. */
    /* For a stack of all experts: members are named under these, and the module's `joined` is the
     * whole name of a stored stack. */
    const struct experts *experts;
    bool held; /* If not, another stage has it, and its sources are only checked. */
};

int assembly_add(struct assembly *assembly, const struct tensor_spec *spec, struct error *err);
int assembly_add_scalar(struct assembly *assembly, const char *prefix, const struct scalar *scalar,
                        struct error *err);

#endif
