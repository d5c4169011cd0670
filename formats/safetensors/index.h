/* A safetensors header, decoded and proven consistent. For this folder only. */
#ifndef FORMATS_SAFETENSORS_INDEX_H
#define FORMATS_SAFETENSORS_INDEX_H

#include "formats/safetensors/safetensors.h"

/* A zeroed index is ready to be read into, and to be released. */
struct safetensors_index {
    /* In file order. They lie end to end from the first byte after the header. */
    struct tensor *tensors;
    size_t tensor_count;
    uint64_t data_size;
    /* Without the Int4 marks. A NUL follows each key and value. */
    struct safetensors_pair *metadata;
    size_t metadata_count;
    struct arena arena;
};

/* Nothing is borrowed from `json`. The caller releases the index even after a failure. */
int safetensors_index_read(struct safetensors_index *index, struct bytes json, struct error *err);
void safetensors_index_release(struct safetensors_index *index);

#endif
