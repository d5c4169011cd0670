#include "base/table.h"

#include <assert.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <xxhash.h>

#include "base/digest.h"
#include "base/mem.h"

struct table_slot {
    const void *key; /* NULL while the slot is free. */
    uint32_t size;
    uint32_t hash;
    size_t value;
};

/* Uploads choose the keys, so they must not be able to predict the slots. */
static uint64_t seed;
static pthread_once_t seed_once = PTHREAD_ONCE_INIT;

static void choose_seed(void)
{
    struct error err;

    (void)random_fill(&seed, sizeof seed, &err);
}

static struct table_slot slot_for(const void *key, size_t size, size_t value)
{
    assert(size <= UINT32_MAX);
    pthread_once(&seed_once, choose_seed);
    return (struct table_slot){key ? key : "", (uint32_t)size,
                               (uint32_t)XXH3_64bits_withSeed(key, size, seed), value};
}

/* The slot that holds the key, or the free one where it belongs. */
static struct table_slot *find(const struct table *table, const struct table_slot *wanted)
{
    for (size_t at = wanted->hash;; at++) {
        struct table_slot *slot = &table->slots[at & (table->capacity - 1)];

        if (!slot->key || (slot->hash == wanted->hash && slot->size == wanted->size &&
                           memcmp(slot->key, wanted->key, wanted->size) == 0))
            return slot;
    }
}

static int grow(struct table *table, struct error *err)
{
    struct table larger = {.capacity = table->capacity ? 2 * table->capacity : 16,
                           .count = table->count};

    larger.slots = mem_alloc(larger.capacity, sizeof *larger.slots, err);
    if (!larger.slots)
        return -1;
    for (size_t i = 0; i < table->capacity; i++) {
        if (table->slots[i].key)
            *find(&larger, &table->slots[i]) = table->slots[i];
    }
    mem_free(table->slots);
    *table = larger;
    return 0;
}

int table_put(struct table *table, const void *key, size_t size, size_t value, struct error *err)
{
    struct table_slot wanted = slot_for(key, size, value);
    struct table_slot *slot;

    if (4 * (table->count + 1) > 3 * table->capacity && grow(table, err) < 0)
        return -1;
    slot = find(table, &wanted);
    table->count += !slot->key;
    *slot = wanted;
    return 0;
}

bool table_get(const struct table *table, const void *key, size_t size, size_t *value)
{
    if (table->count == 0)
        return false;

    struct table_slot wanted = slot_for(key, size, 0);
    const struct table_slot *slot = find(table, &wanted);

    if (slot->key && value)
        *value = slot->value;
    return slot->key != NULL;
}

int table_put_text(struct table *table, const char *key, size_t value, struct error *err)
{
    return table_put(table, key, strlen(key), value, err);
}

bool table_get_text(const struct table *table, const char *key, size_t *value)
{
    return table_get(table, key, strlen(key), value);
}

void table_release(struct table *table)
{
    mem_free(table->slots);
    *table = (struct table){0};
}
