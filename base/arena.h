/* Many small allocations that end together. A zeroed arena is ready; one thread uses it at a time.
 * Each function returns NULL and sets `err` on failure. */
#ifndef BASE_ARENA_H
#define BASE_ARENA_H

#include <stddef.h>

#include "base/error.h"

struct arena {
    struct arena_block *blocks;
    size_t bytes; /* Taken from the heap so far. */
};

/* Zeroed room for `count` items, aligned to 8 bytes; a count of 0 still gives a pointer. */
void *arena_alloc(struct arena *arena, size_t count, size_t item_size, struct error *err);
/* Copies the bytes and puts a NUL after them. */
void *arena_copy(struct arena *arena, const void *data, size_t size, struct error *err);
char *arena_strdup(struct arena *arena, const char *text, struct error *err);
char *arena_format(struct arena *arena, struct error *err, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* As mem_reserve, for an array that lives in the arena. New items are zeroed. */
int arena_reserve(struct arena *arena, void *items, size_t *capacity, size_t needed,
                  size_t item_size, struct error *err);

/* Ends every allocation but keeps a block for reuse: for scratch space in a loop. */
void arena_reset(struct arena *arena);
void arena_release(struct arena *arena);

#endif
