#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/mem.h"

enum { ALIGNMENT = 8, SMALLEST_BLOCK = 2 << 10, LARGEST_BLOCK = 1 << 20 };

struct arena_block {
    struct arena_block *next;
    size_t size;
    size_t used;
    uint8_t data[];
};

static struct arena_block *add_block(struct arena *arena, size_t needed, struct error *err)
{
    size_t usual = min_u64(max_u64(arena->bytes, SMALLEST_BLOCK), LARGEST_BLOCK);
    size_t size = max_u64(needed, usual);
    struct arena_block *block = mem_resize(NULL, 1, sizeof *block + size, err);
    /* A block that one request fills goes second, so the first one's spare room is not lost. */
    struct arena_block **link =
        arena->blocks && needed >= usual ? &arena->blocks->next : &arena->blocks;

    if (!block)
        return NULL;
    *block = (struct arena_block){.next = *link, .size = size};
    *link = block;
    arena->bytes += size;
    return block;
}

void *arena_alloc(struct arena *arena, size_t count, size_t item_size, struct error *err)
{
    struct arena_block *block = arena->blocks;
    uint64_t size;

    if (!checked_mul(count, item_size, &size) || size > PTRDIFF_MAX / 2) {
        (void)error_no_memory(err);
        return NULL;
    }
    size = div_ceil_u64(size, ALIGNMENT) * ALIGNMENT;
    if (!block || size > block->size - block->used)
        block = add_block(arena, size, err);
    if (!block)
        return NULL;
    block->used += size;
    return memset(block->data + block->used - size, 0, size);
}

void *arena_copy(struct arena *arena, const void *data, size_t size, struct error *err)
{
    void *copy = arena_alloc(arena, 1, size + 1, err);

    return copy && size ? memcpy(copy, data, size) : copy;
}

char *arena_strdup(struct arena *arena, const char *text, struct error *err)
{
    return arena_copy(arena, text, strlen(text), err);
}

char *arena_format(struct arena *arena, struct error *err, const char *format, ...)
{
    va_list args;
    size_t size;
    char *text;

    va_start(args, format);
    size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);
    text = arena_alloc(arena, 1, size, err);
    if (!text)
        return NULL;
    va_start(args, format);
    vsnprintf(text, size, format, args);
    va_end(args);
    return text;
}

int arena_reserve(struct arena *arena, void *items, size_t *capacity, size_t needed,
                  size_t item_size, struct error *err)
{
    size_t wanted = max_u64(max_u64(needed, 4), 2 * *capacity);
    void *old, *array;

    if (needed <= *capacity)
        return 0;
    array = arena_alloc(arena, wanted, item_size, err);
    if (!array)
        return -1;
    memcpy(&old, items, sizeof old);
    if (*capacity)
        memcpy(array, old, *capacity * item_size);
    memcpy(items, &array, sizeof array);
    *capacity = wanted;
    return 0;
}

static void free_blocks(struct arena_block *block)
{
    while (block) {
        struct arena_block *next = block->next;

        mem_free(block);
        block = next;
    }
}

void arena_reset(struct arena *arena)
{
    struct arena_block *kept = arena->blocks;

    if (!kept)
        return;
    free_blocks(kept->next);
    kept->next = NULL;
    kept->used = 0;
    arena->bytes = kept->size;
}

void arena_release(struct arena *arena)
{
    free_blocks(arena->blocks);
    *arena = (struct arena){0};
}
