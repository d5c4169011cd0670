#include "checkpoint/model/known_cuts.h"

#include <string.h>

#include "base/mem.h"
#include "layouts/source.h"

/* Fewer pieces are placed as quickly as they are looked for. */
enum { FEWEST_PIECES = 8 };

static int append_pieces(struct buffer *key, const struct builder_tensor *tensor, struct error *err)
{
    uint32_t pair[2];

    if (buffer_reserve(key, tensor->count * sizeof pair, err) < 0)
        return -1;
    for (size_t i = 0; i < tensor->count; i++) {
        pair[0] = tensor->pieces[i].file;
        pair[1] = tensor->pieces[i].form;
        memcpy(key->data + key->size + i * sizeof pair, pair, sizeof pair);
    }
    key->size += tensor->count * sizeof pair;
    return 0;
}

int known_cuts_find(struct known_cuts *known, const struct model_builder *builder,
                    const struct builder_tensor *tensor, struct arena *scratch,
                    struct known_cut *out, struct error *err)
{
    struct shape lowest = model_builder_layout_shape(&builder->forms[tensor->pieces->form]);
    struct buffer *key = &known->key;
    size_t index;

    *out = (struct known_cut){0};
    buffer_clear(key);
    if (tensor->count >= FEWEST_PIECES &&
        layout_place_key(builder->layout, tensor->name, lowest, scratch, key, err) < 0)
        return -1;
    if (key->size == 0)
        return 0;
    if (append_pieces(key, tensor, err) < 0)
        return -1;
    if (table_get(&known->by_key, key->data, key->size, &index))
        *out = known->cuts[index];
    return 0;
}

int known_cuts_add(struct known_cuts *known, struct known_cut cut, struct error *err)
{
    const void *key;

    if (known->key.size == 0)
        return 0;
    key = arena_copy(&known->arena, known->key.data, known->key.size, err);
    if (!key ||
        mem_reserve(&known->cuts, &known->capacity, known->count + 1, sizeof cut, err) < 0 ||
        table_put(&known->by_key, key, known->key.size, known->count, err) < 0)
        return -1;
    known->cuts[known->count++] = cut;
    return 0;
}

void known_cuts_release(struct known_cuts *known)
{
    arena_release(&known->arena);
    table_release(&known->by_key);
    buffer_release(&known->key);
    mem_free(known->cuts);
    *known = (struct known_cuts){0};
}
