#include "checkpoint/record/file_map.h"

#include <assert.h>

#include "base/checked.h"
#include "checkpoint/record/record_rules.h"
#include "formats/mindspore/cipher.h"

_Static_assert((int)FILE_IV_SIZE == (int)CIPHER_IV_SIZE, "a file map keeps whole IVs");

static const void *copy_array(struct arena *arena, const void *items, size_t count,
                              size_t item_size, struct error *err)
{
    return count ? arena_copy(arena, items, count * item_size, err)
                 : arena_alloc(arena, 0, item_size, err);
}

static const struct file_encryption *copy_encryption(const struct file_encryption *encryption,
                                                     struct arena *arena, struct error *err)
{
    struct file_encryption *copy = arena_copy(arena, encryption, sizeof *encryption, err);
    size_t span = sizeof(struct file_span);

    if (!copy ||
        !(copy->extents =
              copy_array(arena, encryption->extents, encryption->extent_count, span, err)) ||
        !(copy->frames =
              copy_array(arena, encryption->frames, encryption->frame_count, span, err)) ||
        !(copy->ivs =
              copy_array(arena, encryption->ivs, encryption->frame_count, FILE_IV_SIZE, err)))
        return NULL;
    return copy;
}

int file_map_copy(const struct file_map *map, struct arena *arena, struct file_map *out,
                  struct error *err)
{
    struct file_blob *blobs = arena_alloc(arena, map->blob_count, sizeof *blobs, err);
    const struct file_encryption *encryption = NULL;

    if (!blobs || (map->encryption && !(encryption = copy_encryption(map->encryption, arena, err))))
        return -1;
    for (size_t i = 0; i < map->blob_count; i++) {
        blobs[i] = map->blobs[i];
        if (blobs[i].held &&
            !(blobs[i].held = arena_copy(arena, blobs[i].held, blobs[i].size, err)))
            return -1;
    }
    *out =
        (struct file_map){.blob_count = map->blob_count, .blobs = blobs, .encryption = encryption};
    return 0;
}

int file_map_check_key(const struct file_map *map, struct bytes key, struct error *err)
{
    struct digest check;

    if (!map->encryption)
        return 0;
    if (key.size == 0)
        return error_set_code(err, CODE_KEY_REQUIRED,
                              "the weights are encrypted; send their key in hex as Checkpoint-Key");
    if (cipher_key_check(key, &check, err) < 0)
        return -1;
    if (!digest_equal(&check, &map->encryption->key_check))
        return error_set_code(err, CODE_WRONG_KEY,
                              "Checkpoint-Key is not the key that the weights were uploaded with");
    return 0;
}

const struct file_span *file_span_find(const struct file_span *spans, size_t count,
                                       uint64_t position)
{
    size_t low = 0, high = count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (position < spans[middle].start)
            high = middle;
        else if (position - spans[middle].start >= spans[middle].size)
            low = middle + 1;
        else
            return &spans[middle];
    }
    return NULL;
}

struct frame_place record_frame_place(const struct file_encryption *encryption, uint64_t location)
{
    const struct file_span *extent =
        file_span_find(encryption->extents, encryption->extent_count, location);
    const struct file_span *frame;
    uint64_t plain;

    assert(extent);
    plain = extent->target + (location - extent->start);
    frame = file_span_find(encryption->frames, encryption->frame_count, plain);
    assert(frame);
    return (struct frame_place){
        .frame = (size_t)(frame - encryption->frames),
        .offset = plain - frame->start,
        .size =
            min_u64(extent->start + extent->size - location, frame->start + frame->size - plain),
    };
}

/* The addresses of the ciphertext that one byte of a piece needs. */
static struct file_span ciphertext_of(const struct file_encryption *encryption, uint64_t location)
{
    struct frame_place place = record_frame_place(encryption, location);
    struct cipher_window window = cipher_window_for(encryption->cipher, place.offset, 1);

    return (struct file_span){.target = encryption->frames[place.frame].target + window.offset,
                              .size = window.size};
}

void file_map_blob_range(const struct file_map *map, uint64_t location, uint64_t size,
                         size_t *first, size_t *end)
{
    uint64_t start = location, stop = location + size;

    if (size == 0) {
        *first = *end = 0;
        return;
    }
    if (map->encryption) {
        struct file_span last = ciphertext_of(map->encryption, stop - 1);

        start = ciphertext_of(map->encryption, location).target;
        stop = last.target + last.size;
    }
    *first = start / FILE_BLOB_SIZE;
    *end = min_u64(div_ceil_u64(stop, FILE_BLOB_SIZE), map->blob_count);
}
