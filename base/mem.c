#include "base/mem.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/account.h"
#include "base/checked.h"
#include "base/fault.h"

/* A smaller allocation is counted but never refused, so that clearing up needs no room, and nor do
 * the records that one thread makes for all. Whatever grows soon asks for a larger one. */
enum { REFUSABLE_SIZE = 16 << 10 };

static void *reported(void *memory, struct error *err)
{
    if (memory)
        account_count(malloc_usable_size(memory), 0);
    else
        (void)error_no_memory(err);
    return memory;
}

static bool may_allocate(size_t count, size_t item_size, size_t had, uint64_t *size)
{
    if (!checked_mul(count, item_size, size) || *size > PTRDIFF_MAX)
        return false;
    *size = max_u64(*size, 1);
    return !fault_hit(FAULT_ALLOC) && (*size < had + REFUSABLE_SIZE || account_admit(*size - had));
}

void *mem_alloc(size_t count, size_t item_size, struct error *err)
{
    uint64_t size;

    return reported(may_allocate(count, item_size, 0, &size) ? calloc(1, size) : NULL, err);
}

void *mem_resize(void *old, size_t count, size_t item_size, struct error *err)
{
    size_t had = malloc_usable_size(old);
    uint64_t size;
    void *memory =
        reported(may_allocate(count, item_size, had, &size) ? realloc(old, size) : NULL, err);

    if (memory)
        account_count(0, had);
    return memory;
}

void mem_shrink(void *memory, size_t size)
{
    void *old, *shrunk;
    size_t had;

    memcpy(&old, memory, sizeof old);
    had = malloc_usable_size(old);
    if (size == 0 || size >= had || !(shrunk = realloc(old, size)))
        return;
    account_count(malloc_usable_size(shrunk), had);
    memcpy(memory, &shrunk, sizeof shrunk);
}

void mem_free(void *memory)
{
    account_count(0, malloc_usable_size(memory));
    free(memory);
}

char *mem_strdup(const char *text, struct error *err)
{
    return reported(fault_hit(FAULT_ALLOC) ? NULL : strdup(text), err);
}

char *mem_format(struct error *err, const char *format, ...)
{
    char *text = NULL;
    va_list args;

    va_start(args, format);
    if (fault_hit(FAULT_ALLOC) || vasprintf(&text, format, args) < 0)
        text = NULL;
    va_end(args);
    return reported(text, err);
}

int mem_reserve(void *items, size_t *capacity, size_t needed, size_t item_size, struct error *err)
{
    size_t wanted = max_u64(max_u64(needed, 8), *capacity + *capacity / 2);
    void *array;

    if (needed <= *capacity)
        return 0;
    memcpy(&array, items, sizeof array);
    array = mem_resize(array, wanted, item_size, err);
    if (!array)
        return -1;
    memcpy(items, &array, sizeof array);
    *capacity = wanted;
    return 0;
}
