#include "checkpoint/export/checked_blocks.h"

#include "base/checked.h"
#include "formats/mindspore/crc.h"

enum { BLOCK = 1 << 20, SUM_SIZE = 4, CATCH_UP_STEP = 16 << 10 };

uint64_t checked_blocks_size(uint64_t plain_size)
{
    return plain_size + SUM_SIZE * (plain_size / BLOCK + 1);
}

static int read_and_sum(struct checked_blocks *blocks, void *out, size_t size, struct error *err)
{
    if (blocks->read(blocks->source, blocks->block * BLOCK + blocks->summed, out, size, err) < 0)
        return -1;
    blocks->crc = crc_add(blocks->crc, out, size);
    blocks->summed += size;
    return 0;
}

/* Makes the sum cover exactly the first `count` bytes of a block. */
static int catch_up(struct checked_blocks *blocks, uint64_t block, uint64_t count,
                    struct error *err)
{
    uint8_t passed[CATCH_UP_STEP];

    if (block != blocks->block || blocks->summed > count || blocks->summed == 0) {
        blocks->block = block;
        blocks->summed = 0;
        blocks->crc = blocks->seed + (uint32_t)block;
    }
    while (blocks->summed < count) {
        if (read_and_sum(blocks, passed, min_u64(count - blocks->summed, sizeof passed), err) < 0)
            return -1;
    }
    return 0;
}

int checked_blocks_read(struct checked_blocks *blocks, uint64_t offset, void *out, size_t size,
                        struct error *err)
{
    for (size_t done = 0, step; done < size; done += step) {
        uint64_t block = (offset + done) / (BLOCK + SUM_SIZE);
        uint64_t at = (offset + done) % (BLOCK + SUM_SIZE);
        uint64_t length = min_u64(blocks->plain_size - block * BLOCK, BLOCK);
        uint8_t *next = (uint8_t *)out + done;

        if (catch_up(blocks, block, min_u64(at, length), err) < 0)
            return -1;
        step = at < length ? min_u64(size - done, length - at) : 1;
        if (at >= length)
            *next = (uint8_t)(blocks->crc >> (8 * (at - length)));
        else if (read_and_sum(blocks, next, step, err) < 0)
            return -1;
    }
    return 0;
}
