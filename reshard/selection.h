/* Selections: the one geometry for what a rank holds of a tensor.
 *
 * Each dimension has an ordered list of half-open intervals. The rank's elements are the product
 * of those lists, stored densely in row-major order. An index at or past the end of the whole
 * dimension stands for zero padding. An empty list is an empty shard. A selection that describes
 * stored data lists no element twice. */
#ifndef RESHARD_SELECTION_H
#define RESHARD_SELECTION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/limits.h"
#include "base/tensor.h"

struct interval {
    uint64_t start, end;
};

struct selection_axis {
    size_t count;
    const struct interval *intervals; /* Borrowed. */
};

struct selection {
    uint32_t ndim;
    const struct selection_axis *axes; /* Borrowed. */
};

enum { SELECTION_TEXT_SIZE = 200 };

/* Whatever these make lives in the arena. */

int selection_whole(struct shape whole, struct arena *arena, struct selection *out,
                    struct error *err);
/* The box of that shape whose first element is at `offsets`, which has an entry per dimension. */
int selection_box(const uint64_t *offsets, struct shape shape, struct arena *arena,
                  struct selection *out, struct error *err);
/* A deep copy in normal form: no empty intervals, and neighbours that touch are joined. */
int selection_copy(struct selection from, struct arena *arena, struct selection *out,
                   struct error *err);
/* What `outer` picks of the dense piece that `inner` picks of `whole`, as one selection of `whole`
 * in normal form. The padding of either stays padding. */
int selection_compose(struct selection inner, struct shape whole, struct selection outer,
                      struct arena *arena, struct selection *out, struct error *err);
/* The shape of the dense piece, padding included. */
int selection_shape(struct selection selection, struct arena *arena, struct shape *out,
                    struct error *err);

/* Adds an interval to a list with room for it, keeping the normal form. Returns the new count. */
size_t selection_append(struct interval *list, size_t count, struct interval next);

uint64_t selection_axis_length(struct selection_axis axis);
bool selection_axis_is_padded(struct selection_axis axis, uint64_t length);
/* Whether both list the same indices in the same order, however their intervals are cut. */
bool selection_axis_equal(struct selection_axis a, struct selection_axis b);
bool selection_equal(struct selection a, struct selection b);
/* Whether the dense piece has that shape. */
bool selection_has_shape(struct selection selection, struct shape shape);
bool selection_is_whole(struct selection selection, struct shape whole);
bool selection_is_padded(struct selection selection, struct shape whole);
/* Whether both hold some element of the whole tensor; padding does not count. */
bool selection_intersects(struct selection a, struct selection b, struct shape whole);
/* Writes "[0:4, 2:3+6:7]" for a message, shortened if need be, and returns `text`. */
const char *selection_text(struct selection selection, char text[SELECTION_TEXT_SIZE]);

#endif
