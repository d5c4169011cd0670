/* The first bytes of a stream, held back until there are enough to tell what it is. */
#ifndef CHECKPOINT_UPLOAD_HEAD_H
#define CHECKPOINT_UPLOAD_HEAD_H

#include <string.h>

#include "base/checked.h"
#include "formats/sniff.h"

struct head {
    size_t size;
    uint8_t data[SNIFF_SIZE];
};

/* Moves bytes from the front of *input, and says whether the head is full. */
static inline bool head_fill(struct head *head, struct bytes *input)
{
    size_t step = min_u64(input->size, SNIFF_SIZE - head->size);

    memcpy(head->data + head->size, input->data, step);
    head->size += step;
    input->data += step;
    input->size -= step;
    return head->size == SNIFF_SIZE;
}

static inline struct bytes head_bytes(const struct head *head)
{
    return (struct bytes){head->data, head->size};
}

#endif
