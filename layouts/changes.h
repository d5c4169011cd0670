/* What converting a folder does to its tensors, for rewriting the files that describe them. */
#ifndef LAYOUTS_CHANGES_H
#define LAYOUTS_CHANGES_H

#include "base/dtype.h"
#include "base/table.h"

struct tensor_change {
    const char *stored_name;
    const char *name; /* NULL if the tensor is left out. */
    enum dtype cast;  /* DTYPE_NONE if it keeps its type. */
};

/* A zeroed one changes nothing. Names are borrowed. */
struct tensor_changes {
    struct tensor_change *items; /* Only the tensors that change. */
    size_t count, capacity;
    struct table by_name;
};

int tensor_changes_add(struct tensor_changes *changes, struct tensor_change change,
                       struct error *err);
/* A tensor that does not change gets its own name back. */
struct tensor_change tensor_changes_of(const struct tensor_changes *changes, const char *name);
void tensor_changes_release(struct tensor_changes *changes);

#endif
