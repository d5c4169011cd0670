/* A gather reads any byte range of one selection of a tensor out of the slices that store it.
 *
 * Its size follows the number of slices and intervals, never the number of rows, and compiling one
 * for a few slices takes about a microsecond. It is immutable, so threads may share it. */
#ifndef RESHARD_GATHER_H
#define RESHARD_GATHER_H

#include "base/buffer.h"
#include "reshard/selection.h"

struct gather;

/* Nothing here needs to outlive gather_compile. */
struct gather_spec {
    struct shape whole;
    enum dtype dtype; /* As stored; not DTYPE_STR. */
    uint32_t flags;   /* As stored, the same for every source. Only TENSOR_WIDE_BF16 matters. */
    enum dtype cast;  /* The result's type, or DTYPE_NONE to keep it. */
    struct selection wanted;
    const struct selection *sources; /* Where two overlap, the earlier one is read. */
    size_t source_count;
    /* NULL if every source is dense and row-major. Otherwise it has an entry for each source: NULL
     * for such a one, or else the distance in elements between neighbours along each dimension. */
    const uint64_t *const *strides;
    /* NULL, or a permutation: dimension i of the result is dimension order[i] of the wanted
     * selection, so {1, 0} transposes a matrix. All other fields keep the stored order. */
    const uint32_t *order;
};

/* The gather lives in the arena. Padding of the wanted selection reads as zeros; padding of a
 * source is never read. A cut inside a byte is ERROR_IMPOSSIBLE, and so are strides or an order for
 * elements that do not fill whole bytes. An element that no source holds is ERROR_CONFLICT. The
 * caller adds the tensor's name to the message. */
int gather_compile(const struct gather_spec *spec, struct arena *arena, const struct gather **out,
                   struct error *err);

/* Bytes in the result. */
uint64_t gather_size(const struct gather *gather);
/* Whether neighbours in the result lie apart in some source, as when a matrix is transposed. Each
 * read then passes over all of that source, so a few large reads cost far less than many small. */
bool gather_transposes(const struct gather *gather);

/* Gives the stored bytes of a source from `offset` on: at least one, ending wherever suits the
 * store, even inside an element. They must stay valid until the next call. `reach` says how far
 * past `offset` the copy in hand will go, and may be ignored. */
typedef int gather_window(void *context, size_t source, uint64_t offset, uint64_t reach,
                          struct bytes *out, struct error *err);

/* Fills `out` with that range, which must lie inside the result. It allocates nothing and holds no
 * lock, so a window's SIGBUS may jump out of it. It fails only if the window does. */
int gather_read(const struct gather *gather, uint64_t offset, void *out, size_t size,
                gather_window *window, void *context, struct error *err);

/* Is told that bytes from `start` up to `end` of a source are needed: the first and the last for
 * certain, those between perhaps. One source may be named several times. */
typedef void gather_span_visitor(void *context, size_t source, uint64_t start, uint64_t end);

/* Names what a range needs without reading it, at a cost that does not grow with its rows. */
void gather_spans(const struct gather *gather, uint64_t offset, uint64_t size,
                  gather_span_visitor *visit, void *context);

#endif
