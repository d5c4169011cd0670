/* What torch would rebuild from one value of a pickle: a storage or a tensor. For tensors.c. */
#ifndef FORMATS_PYTORCH_REBUILD_H
#define FORMATS_PYTORCH_REBUILD_H

#include "base/limits.h"
#include "formats/pytorch/tensors.h"

/* A storage as one persistent id states it. */
struct rebuilt_storage {
    struct torch_storage whole;
    enum dtype dtype; /* DTYPE_NONE for quantized elements. */
    /* The bytes of it that are meant: all, except in very old files. */
    uint64_t start, size;
};

/* `id` is a PICKLE_PERSISTENT. */
int rebuild_storage(const struct pickle_value *id, struct rebuilt_storage *out, struct error *err);
/* Whether the id holds a module's source code, as the legacy format's may. */
bool rebuild_is_source(const struct pickle_value *id);

/* Whether the value stands for a tensor of any kind, or for a storage outside one. */
bool rebuild_is_tensor(const struct pickle_value *value);
/* Fills all of *out but the name and `storage`. Unless it sets a refusal, *key names the storage.
 */
int rebuild_tensor(const struct pickle_value *value, struct arena *arena, struct torch_tensor *out,
                   const char **key, struct error *err);

#endif
