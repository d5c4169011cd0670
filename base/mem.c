#include "base/mem.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/fault.h"

static void *reported(void *memory, struct error *err)
{
    if (!memory)
        (void)error_no_memory(err);
    return memory;
}

static bool may_allocate(size_t count, size_t item_size, uint64_t *size)
{
    if (!checked_mul(count, item_size, size) || *size > PTRDIFF_MAX)
        return false;
    *size = max_u64(*size, 1);
    return !fault_hit(FAULT_ALLOC);
}

void *mem_alloc(size_t count, size_t item_size, struct error *err)
{
    uint64_t size;

    return reported(may_allocate(count, item_size, &size) ? calloc(1, size) : NULL, err);
}

void *mem_resize(void *old, size_t count, size_t item_size, struct error *err)
{
    uint64_t size;

    return reported(may_allocate(count, item_size, &size) ? realloc(old, size) : NULL, err);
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
