#include "checkpoint/catalog/inventory.h"

#include <stdlib.h>

#include "base/digest.h"
#include "base/endian.h"

enum { ITEM_SIZE = 17, CHECKSUM_SIZE = 8 };

/* By key, and then the best first. */
static int compare_items(const void *left, const void *right)
{
    const struct inventory_item *a = left, *b = right;

    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    if (a->amount != b->amount)
        return a->amount > b->amount ? -1 : 1;
    return (a->flags & INVENTORY_NAN) != (b->flags & INVENTORY_NAN)
               ? (a->flags & INVENTORY_NAN ? 1 : -1)
               : a->flags - b->flags;
}

int inventory_encode(struct inventory_item *items, size_t count, struct buffer *out,
                     struct error *err)
{
    uint8_t bytes[ITEM_SIZE];

    if (count > 0)
        qsort(items, count, sizeof *items, compare_items);
    for (size_t i = 0; i < count; i++) {
        endian_store_u64le(bytes, items[i].key);
        endian_store_u64le(bytes + 8, items[i].amount);
        bytes[16] = items[i].flags;
        if ((i == 0 || items[i].key != items[i - 1].key) &&
            buffer_append(out, bytes, ITEM_SIZE, err) < 0)
            return -1;
    }
    endian_store_u64le(bytes, checksum_of(out->data, out->size));
    return buffer_append(out, bytes, CHECKSUM_SIZE, err);
}

static bool is_sound(struct bytes stored)
{
    size_t size = stored.size - CHECKSUM_SIZE;

    return stored.size % ITEM_SIZE == CHECKSUM_SIZE &&
           checksum_of(stored.data, size) == endian_load_u64le(stored.data + size);
}

static struct inventory_item item_at(struct bytes stored, size_t index)
{
    const uint8_t *at = stored.data + index * ITEM_SIZE;

    return (struct inventory_item){endian_load_u64le(at), endian_load_u64le(at + 8), at[16]};
}

static bool is_enough(uint64_t amount, struct inventory_item wanted)
{
    if (wanted.flags & INVENTORY_ROUGH)
        return amount >= wanted.amount / 2;
    return amount >= wanted.amount ||
           (wanted.flags & INVENTORY_SHRINKS && amount > wanted.amount / 2);
}

/* A tensor that had NaNs was of no use, so an infinity makes it no worse. */
static bool is_spoilt(struct inventory_item found, struct inventory_item wanted)
{
    return !(wanted.flags & INVENTORY_NAN) &&
           (found.flags & ~wanted.flags & (INVENTORY_NAN | INVENTORY_INF));
}

static bool matches(struct bytes later, struct bytes earlier, bool may_lack)
{
    size_t at = 0, count = later.size / ITEM_SIZE;

    if (!is_sound(later) || !is_sound(earlier))
        return false;
    for (size_t i = 0; i < earlier.size / ITEM_SIZE; i++) {
        struct inventory_item wanted = item_at(earlier, i);

        while (at < count && item_at(later, at).key < wanted.key)
            at++;
        bool present = at < count && item_at(later, at).key == wanted.key;
        bool required = !may_lack && !(wanted.flags & INVENTORY_OPTIONAL);

        if ((present && is_spoilt(item_at(later, at), wanted)) ||
            (required && !(present && is_enough(item_at(later, at).amount, wanted))))
            return false;
    }
    return true;
}

bool inventory_covers(struct bytes later, struct bytes earlier)
{
    return matches(later, earlier, false);
}

bool inventory_is_as_finite(struct bytes later, struct bytes earlier)
{
    return matches(later, earlier, true);
}
