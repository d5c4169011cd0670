/* How the parts of a rule lie in one tensor, with the rule's formulas worked out. A tensor is a
 * stack of blocks, one for each value of the indices that its name lacks, and a block holds one
 * part or all of them. Parts are listed block by block. */
#ifndef LAYOUTS_MAPS_PACKING_H
#define LAYOUTS_MAPS_PACKING_H

#include "layouts/maps/rules.h"
#include "reshard/expr.h"

struct map_packing {
    const struct map_rule *rule;
    const struct map_side *side;
    size_t first_part, part_count; /* Of a block. */
    uint64_t groups;
    uint64_t block_count;
    /* The indices that are stacked, outermost first, and the count of each. */
    uint32_t stacked_count;
    uint32_t stacked[PATTERN_INDICES_MAX];
    uint64_t counts[PATTERN_INDICES_MAX];
};

/* `name` is a spelling of the side's name at `place`. `counts` has an entry for each of the rule's
 * indices. */
int packing_init(struct map_packing *packing, const struct map_rule *rule,
                 const struct map_side *side, size_t place, const struct pattern *name,
                 const uint64_t *counts, const struct formula_scope *scope, struct error *err);
/* Whether the tensor is anything but one part as it is. */
bool packing_moves(const struct map_packing *packing);

/* From a block's number to the values of the stacked indices, and back. */
void packing_indices_of(const struct map_packing *packing, uint64_t block, uint64_t *indices);
uint64_t packing_block_of(const struct map_packing *packing, const uint64_t *indices);

/* Fills `parts`, which has room for all of them. A tensor that does not have the rule's shape, or
 * that would leave rows over, is "config_mismatch". The caller adds its name to the message. */
int packing_take_apart(const struct map_packing *packing, const struct expr *tensor,
                       const struct formula_scope *scope, struct arena *arena,
                       const struct expr **parts, struct error *err);
/* Overwrites `parts`. Returns NULL on failure, as the functions of expr.h do. */
const struct expr *packing_put_together(const struct map_packing *packing,
                                        const struct expr **parts, struct arena *arena,
                                        struct error *err);

/* Names the order of rows in a tensor of these parts, such as "alternating". */
const char *packing_order(const struct map_packing *packing, const struct expr *const *parts);

#endif
