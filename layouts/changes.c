#include "layouts/changes.h"

#include "base/mem.h"

int tensor_changes_add(struct tensor_changes *changes, struct tensor_change change,
                       struct error *err)
{
    if (mem_reserve(&changes->items, &changes->capacity, changes->count + 1, sizeof change, err) <
            0 ||
        table_put_text(&changes->by_name, change.stored_name, changes->count, err) < 0)
        return -1;
    changes->items[changes->count++] = change;
    return 0;
}

struct tensor_change tensor_changes_of(const struct tensor_changes *changes, const char *name)
{
    size_t index = 0;

    if (table_get_text(&changes->by_name, name, &index))
        return changes->items[index];
    return (struct tensor_change){.stored_name = name, .name = name};
}

void tensor_changes_release(struct tensor_changes *changes)
{
    mem_free(changes->items);
    table_release(&changes->by_name);
    *changes = (struct tensor_changes){0};
}
