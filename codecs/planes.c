#include "codecs/planes.h"

int planes_append(struct codec *codec, uint8_t *const *planes, size_t plane_count, size_t count,
                  struct buffer *out, struct error *err)
{
    for (size_t i = 0; i < plane_count; i++) {
        if (stream_append(&codec->streams, planes[i], count, out, err) < 0)
            return -1;
    }
    return 0;
}

int planes_take(struct codec *codec, struct bytes *in, size_t plane_count, size_t count,
                uint8_t *const *rooms, const uint8_t **planes, struct error *err)
{
    for (size_t i = 0; i < plane_count; i++) {
        if (stream_take(&codec->streams, in, count, rooms[i], planes ? &planes[i] : NULL, err) < 0)
            return -1;
    }
    return 0;
}

int planes_encode(struct codec *codec, const struct block *block, const uint8_t *plain,
                  struct buffer *out, struct error *err)
{
    uint8_t *planes[FORMAT_MAX_WIDTH];

    if (workspace_rows(&codec->planes, block->element.width, block->count, planes, err) < 0)
        return -1;
    codec->streams.kernels->split(block, plain, planes);
    return planes_append(codec, planes, block->element.width, block->count, out, err);
}

int planes_decode(struct codec *codec, const struct block *block, struct bytes *in, uint8_t *out,
                  struct error *err)
{
    uint8_t *rooms[FORMAT_MAX_WIDTH];
    const uint8_t *planes[FORMAT_MAX_WIDTH];

    if (workspace_rows(&codec->planes, block->element.width, block->count, rooms, err) < 0 ||
        planes_take(codec, in, block->element.width, block->count, rooms, planes, err) < 0)
        return -1;
    codec->streams.kernels->join(block, planes, out);
    return 0;
}
