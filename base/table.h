/* A hash table from bytes to a number, usually an index into the caller's array.
 * Keys are borrowed and must stay in place. A zeroed table is ready. Readers may share one. */
#ifndef BASE_TABLE_H
#define BASE_TABLE_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

struct table {
    struct table_slot *slots;
    size_t capacity;
    size_t count;
};

/* Adds the key, or replaces its value. */
int table_put(struct table *table, const void *key, size_t size, size_t value, struct error *err);
/* `value` may be NULL. */
bool table_get(const struct table *table, const void *key, size_t size, size_t *value);
int table_put_text(struct table *table, const char *key, size_t value, struct error *err);
bool table_get_text(const struct table *table, const char *key, size_t *value);
void table_release(struct table *table);

#endif
