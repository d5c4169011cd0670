/* Taking pushed bytes apart. For this folder only. */
#ifndef FORMATS_INPUT_H
#define FORMATS_INPUT_H

#include <stdbool.h>
#include <string.h>

#include "base/buffer.h"
#include "base/checked.h"

/* Removes up to `most` bytes from the front, and returns them. */
static inline struct bytes input_take(struct bytes *input, uint64_t most)
{
    struct bytes taken = {input->data, min_u64(input->size, most)};

    if (taken.size > 0)
        *input = (struct bytes){input->data + taken.size, input->size - taken.size};
    return taken;
}

/* Moves bytes to `room`, which holds *filled of them, and says whether it now holds `wanted`. */
static inline bool input_fill(struct bytes *input, uint8_t *room, size_t *filled, size_t wanted)
{
    struct bytes taken = input_take(input, *filled < wanted ? wanted - *filled : 0);

    if (taken.size > 0)
        memcpy(room + *filled, taken.data, taken.size);
    *filled += taken.size;
    return *filled >= wanted;
}

static inline bool input_is(struct bytes input, const char *text)
{
    return input.size == strlen(text) &&
           (input.size == 0 || memcmp(input.data, text, input.size) == 0);
}

static inline bool input_is_zero(struct bytes input)
{
    return input.size == 0 ||
           (input.data[0] == 0 && memcmp(input.data, input.data + 1, input.size - 1) == 0);
}

#endif
