/* Indexes that say which file holds which whole tensor: Hugging Face's *.index.json, and both
 * forms of MindSpore's param_name_map.json. */
#ifndef FORMATS_WEIGHT_INDEX_H
#define FORMATS_WEIGHT_INDEX_H

#include "base/arena.h"
#include "base/buffer.h"
#include "base/table.h"

struct weight_index_entry {
    const char *tensor;
    size_t file; /* Into `files`. */
};

/* A zeroed index is empty and safe to release. */
struct weight_index {
    const char **files; /* Distinct, relative to the index's folder, with no "./". */
    size_t file_count;
    struct weight_index_entry *entries; /* In the document's order. */
    size_t entry_count;
    struct table by_tensor;
    struct arena arena;
};

/* A body that maps no names to files is ERROR_BAD_FORMAT; the caller adds the file's name. */
int weight_index_parse(struct bytes body, struct weight_index *out, struct error *err);
/* The file that holds the tensor, or NULL. */
const char *weight_index_file(const struct weight_index *index, const char *tensor);
void weight_index_release(struct weight_index *index);

#endif
