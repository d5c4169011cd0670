/* The tensors and storages that a pickle of torch.save describes.
 *
 * A tensor's name is its keys, list places and attributes from the outside in, joined by dots, and
 * a bare tensor is "tensor". One that stands in several places has a name for each. A value inside
 * itself is not entered again. */
#ifndef FORMATS_PYTORCH_TENSORS_H
#define FORMATS_PYTORCH_TENSORS_H

#include "base/arena.h"
#include "base/tensor.h"
#include "formats/pytorch/pickle.h"

#define TORCH_NO_STORAGE SIZE_MAX

struct torch_storage {
    const char *key; /* Its bytes are the archive's entry data/KEY. */
    uint64_t bytes;
    unsigned element_size; /* What the legacy format counts in; 1 for an untyped storage. */
};

struct torch_tensor {
    /* `bytes` is that of the elements laid end to end, whatever the strides. */
    struct tensor tensor;
    /* Element i is at offset + sum(i[k] * strides[k]), counted in elements of the tensor's dtype.
     * Every element lies inside the storage. A tensor with no elements has the offset 0. */
    size_t storage; /* An index into `storages`. */
    uint64_t offset;
    const uint64_t *strides;
    bool contiguous; /* The elements lie end to end in row order. */
    /* NULL, or why it must not be served as a plain tensor, in words that follow its name: "is a
     * sparse tensor". Only its name and `value` then count, and `storage` is TORCH_NO_STORAGE.
     * All tensors that share a name are refused. */
    const char *refusal;
    const struct pickle_value *value;
};

struct torch_tensors {
    struct torch_tensor *tensors; /* In the pickle's order. */
    size_t count;
    size_t refused_count;
    /* Each once, in the order of first mention, also those that no plain tensor views. */
    struct torch_storage *storages;
    size_t storage_count;
};

/* The result lives in the arena, and borrows from the pickle's values. A tensor that reaches past
 * its storage, or a persistent id that is no storage, is ERROR_BAD_FORMAT. ERROR_TOO_LARGE is for
 * LIMIT_PICKLE_DEPTH, LIMIT_PICKLE_REPEATS, LIMIT_TENSORS and LIMIT_TENSOR_NAME. */
int torch_tensors_find(const struct pickle *pickle, struct arena *arena, struct torch_tensors *out,
                       struct error *err);
/* Only the storages, with no tensors. It may succeed where torch_tensors_find fails. */
int torch_storages_find(const struct pickle *pickle, struct arena *arena, struct torch_tensors *out,
                        struct error *err);

/* The dtype that a global such as torch.bfloat16 stands for, or DTYPE_NONE. */
enum dtype torch_dtype(const struct pickle_value *value);

#endif
