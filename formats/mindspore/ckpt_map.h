/* Follows the records of one MapParameter to learn its type, its shape and whether it is complete.
 * Each record holds keys, values and statuses. For this folder only. */
#ifndef FORMATS_MINDSPORE_CKPT_MAP_H
#define FORMATS_MINDSPORE_CKPT_MAP_H

#include "base/dtype.h"
#include "formats/mindspore/ckpt_scanner.h"

/* A zeroed one is ready. */
struct ckpt_map {
    enum dtype dtype; /* Of the values, like the dims; DTYPE_NONE until a record was whole. */
    uint32_t ndim;
    uint64_t dims[LIMIT_DIMS];
    bool lacks_values, has_erased, has_unchanged;

    /* Of the current record. */
    struct {
        enum dtype dtype;
        uint32_t ndim;
        uint64_t dims[LIMIT_DIMS];
    } values;
    uint64_t key_count;
    bool in_statuses;
    unsigned status_size, status_filled;
    uint64_t status;
};

int ckpt_map_head(struct ckpt_map *map, const struct ckpt_head *head, struct error *err);
void ckpt_map_content(struct ckpt_map *map, struct bytes content);
/* Whether the records may hold only what changed since an earlier save. */
bool ckpt_map_is_incremental(const struct ckpt_map *map);

#endif
