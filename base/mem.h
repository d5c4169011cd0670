/* Heap allocation that passes a fault point and is charged to the thread's account (account.h).
 * Each function returns NULL and sets `err` on failure. Results are ended with mem_free or, if
 * they are small, with free(). */
#ifndef BASE_MEM_H
#define BASE_MEM_H

#include <stddef.h>
#include <stdlib.h>

#include "base/error.h"

/* Zeroed room for `count` items; a count of 0 still gives a pointer. */
void *mem_alloc(size_t count, size_t item_size, struct error *err);
/* Like realloc: new room is not zeroed, and `old` stays valid on failure. */
void *mem_resize(void *old, size_t count, size_t item_size, struct error *err);
char *mem_strdup(const char *text, struct error *err);
char *mem_format(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
/* Gives back all but the first `size` bytes. `memory` is the address of the pointer. */
void mem_shrink(void *memory, size_t size);
void mem_free(void *memory);

/* Makes room for `needed` items in a growing array. `items` is the address of its pointer. */
int mem_reserve(void *items, size_t *capacity, size_t needed, size_t item_size, struct error *err);

#endif
