#include "codecs/workspace.h"

#include "base/mem.h"
#include "codecs/codec.h"

enum { CACHE_LINE = 64 };

int codec_new(struct codec **out, struct error *err)
{
    struct codec *codec = mem_alloc(1, sizeof *codec, err);
    const struct kernels *faster = kernels_avx512();

    if (!codec)
        return -1;
    codec->streams.kernels = faster ? faster : &kernels_portable;
    *out = codec;
    return 0;
}

void codec_free(struct codec *codec)
{
    if (!codec)
        return;
    stream_coder_release(&codec->streams);
    buffer_release(&codec->planes);
    buffer_release(&codec->runs);
    buffer_release(&codec->positions);
    buffer_release(&codec->rounded);
    mem_free(codec);
}

int workspace_rows(struct buffer *scratch, size_t row_count, size_t size, uint8_t **rows,
                   struct error *err)
{
    size_t stride = (size + KERNEL_SLACK + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;

    if (buffer_reserve(scratch, row_count * stride + CACHE_LINE, err) < 0)
        return -1;
    for (size_t row = 0; row < row_count; row++)
        rows[row] = scratch->data + -(uintptr_t)scratch->data % CACHE_LINE + row * stride;
    return 0;
}
