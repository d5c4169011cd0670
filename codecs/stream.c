#include "codecs/stream.h"

#include <math.h>
#include <string.h>

#define ZSTD_STATIC_LINKING_ONLY /* For allocators, and for Huffman at the fastest level. */
#include <zstd.h>
#include <zstd_errors.h>

#include "base/endian.h"
#include "base/mem.h"

enum stream_form { FORM_RAW, FORM_ZSTD, FORM_SPARSE, FORM_CONSTANT };

enum {
    FORM_BITS = 2,
    HEADER_SIZE = sizeof(uint32_t),
    LEAST_TO_COMPRESS = 64,
    SPARSE_PERCENT = 55,
};

/* Above this entropy, Huffman gains too little for its time. */
static const float NOISE_BITS = 7.8F;

struct histogram {
    uint16_t counts[256];
    size_t total;
};

static struct histogram sample(const uint8_t *bytes, size_t count)
{
    struct histogram seen = {0};
    /* An odd step does not stay in one column of a tensor. */
    size_t step = (count / STREAM_SAMPLE_SIZE - (count >= STREAM_SAMPLE_SIZE)) | 1;

    for (size_t at = 0; at < count && seen.total < STREAM_SAMPLE_SIZE; at += step, seen.total++)
        seen.counts[bytes[at]]++;
    return seen;
}

/* A sample looks more orderly than its source, by about 0.72 bits for each distinct byte in it. */
static float entropy(const struct histogram *seen)
{
    float sum = 0, total = (float)seen->total;

    for (size_t byte = 0; byte < 256; byte++) {
        if (seen->counts[byte] > 0)
            sum += (float)seen->counts[byte] * log2f(seen->counts[byte]) - 0.72F;
    }
    return seen->total ? log2f(total) - sum / total : 0;
}

float stream_estimate(const uint8_t *bytes, size_t count)
{
    struct histogram seen = sample(bytes, count);

    return entropy(&seen);
}

static void *zstd_allocate(void *unused, size_t size)
{
    struct error err;

    (void)unused;
    return mem_resize(NULL, size, 1, &err);
}

static void zstd_free(void *unused, void *memory)
{
    (void)unused;
    mem_free(memory);
}

static const ZSTD_customMem ALLOCATOR = {zstd_allocate, zstd_free, NULL};

static int zstd_failed(size_t code, struct error *err)
{
    if (ZSTD_getErrorCode(code) == ZSTD_error_memory_allocation)
        return error_no_memory(err);
    return error_set(err, ERROR_IO, "zstd cannot compress: %s", ZSTD_getErrorName(code));
}

/* Weights have no repeats to find, so the search is as short as zstd allows. */
static int prepare_compressor(struct stream_coder *coder, struct error *err)
{
    static const struct {
        ZSTD_cParameter name;
        int value;
    } settings[] = {
        {ZSTD_c_compressionLevel, -100000},
        {ZSTD_c_hashLog, 6},
        {ZSTD_c_literalCompressionMode, ZSTD_ps_enable},
        {ZSTD_c_contentSizeFlag, 0},
    };
    ZSTD_CCtx *made;

    if (coder->compressor)
        return 0;
    if (!(made = ZSTD_createCCtx_advanced(ALLOCATOR)))
        return error_no_memory(err);
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        size_t code = ZSTD_CCtx_setParameter(made, settings[i].name, settings[i].value);

        if (ZSTD_isError(code)) {
            ZSTD_freeCCtx(made);
            return zstd_failed(code, err);
        }
    }
    coder->compressor = made;
    return 0;
}

void stream_coder_release(struct stream_coder *coder)
{
    ZSTD_freeCCtx(coder->compressor);
    ZSTD_freeDCtx(coder->decompressor);
    buffer_release(&coder->sparse);
}

static int reserve_sparse(struct stream_coder *coder, size_t count, uint8_t **bitmap,
                          uint8_t **others, struct error *err)
{
    size_t bitmap_room = count / 8 + KERNEL_SLACK;

    if (buffer_reserve(&coder->sparse, bitmap_room + count + KERNEL_SLACK, err) < 0)
        return -1;
    *bitmap = coder->sparse.data;
    *others = *bitmap + bitmap_room;
    return 0;
}

static int append_header(struct buffer *out, enum stream_form form, size_t number,
                         struct error *err)
{
    return format_append_u32(out, number << FORM_BITS | form, err);
}

static bool is_constant(const uint8_t *bytes, size_t count)
{
    return memcmp(bytes, bytes + 1, count - 1) == 0;
}

/* Appends any form but the sparse one. */
static int append_dense(struct stream_coder *coder, const uint8_t *bytes, size_t count,
                        bool is_noise, struct buffer *out, struct error *err)
{
    if (count == 0)
        return 0;
    if (is_constant(bytes, count))
        return append_header(out, FORM_CONSTANT, bytes[0], err);
    if (!is_noise && count >= LEAST_TO_COMPRESS) {
        size_t room = ZSTD_compressBound(count), size;

        if (prepare_compressor(coder, err) < 0 || buffer_reserve(out, HEADER_SIZE + room, err) < 0)
            return -1;
        size = ZSTD_compress2(coder->compressor, out->data + out->size + HEADER_SIZE, room, bytes,
                              count);
        if (ZSTD_isError(size))
            return zstd_failed(size, err);
        if (size < count) {
            endian_store_u32le(out->data + out->size, (uint32_t)size << FORM_BITS | FORM_ZSTD);
            out->size += HEADER_SIZE + size;
            return 0;
        }
    }
    return append_header(out, FORM_RAW, count, err) < 0 ? -1
                                                        : buffer_append(out, bytes, count, err);
}

int stream_append(struct stream_coder *coder, const uint8_t *bytes, size_t count,
                  struct buffer *out, struct error *err)
{
    struct histogram seen;
    uint8_t *bitmap, *others;
    size_t kept;

    if (count < LEAST_TO_COMPRESS || is_constant(bytes, count))
        return append_dense(coder, bytes, count, false, out, err);
    seen = sample(bytes, count);
    if (seen.counts[0] * (size_t)100 <= seen.total * SPARSE_PERCENT)
        return append_dense(coder, bytes, count, entropy(&seen) > NOISE_BITS, out, err);
    if (reserve_sparse(coder, count, &bitmap, &others, err) < 0)
        return -1;
    kept = coder->kernels->drop_zeros(bytes, count, bitmap, others);
    if (append_header(out, FORM_SPARSE, kept, err) < 0 ||
        append_dense(coder, bitmap, (count + 7) / 8, false, out, err) < 0)
        return -1;
    return append_dense(coder, others, kept, false, out, err);
}

static int take_frame(struct stream_coder *coder, struct bytes *in, size_t size, size_t count,
                      uint8_t *room, struct error *err)
{
    const uint8_t *frame;

    if (format_take(in, size, &frame, err) < 0)
        return -1;
    if (!coder->decompressor && !(coder->decompressor = ZSTD_createDCtx_advanced(ALLOCATOR)))
        return error_no_memory(err);
    /* zstd would also take several frames, and those of its early versions. */
    if (size < sizeof(uint32_t) || endian_load_u32le(frame) != ZSTD_MAGICNUMBER ||
        ZSTD_findFrameCompressedSize(frame, size) != size ||
        ZSTD_decompressDCtx(coder->decompressor, room, count, frame, size) != count)
        return format_damaged(err, "holds a bad zstd frame");
    return 0;
}

static int take_dense(struct stream_coder *coder, struct bytes *in, size_t count, uint8_t *room,
                      const uint8_t **out, struct error *err)
{
    const uint8_t *raw;
    size_t header, number;

    if (out)
        *out = room;
    if (count == 0)
        return 0;
    if (format_take_u32(in, UINT32_MAX, &header, err) < 0)
        return -1;
    number = header >> FORM_BITS;
    header -= number << FORM_BITS;
    if (header == FORM_ZSTD)
        return take_frame(coder, in, number, count, room, err);
    if (header == FORM_CONSTANT && number <= UINT8_MAX) {
        memset(room, (int)number, count);
        return 0;
    }
    if (header != FORM_RAW || number != count)
        return format_damaged(err, "holds a bad stream");
    if (format_take(in, count, &raw, err) < 0)
        return -1;
    if (out)
        *out = raw;
    else
        memcpy(room, raw, count);
    return 0;
}

int stream_take(struct stream_coder *coder, struct bytes *in, size_t count, uint8_t *room,
                const uint8_t **out, struct error *err)
{
    uint8_t *bitmap, *others;
    size_t header, kept;

    if (count == 0 || in->size == 0 || in->data[0] % (1 << FORM_BITS) != FORM_SPARSE)
        return take_dense(coder, in, count, room, out, err);
    if (format_take_u32(in, count << FORM_BITS | FORM_SPARSE, &header, err) < 0)
        return -1;
    kept = header >> FORM_BITS;
    if (reserve_sparse(coder, count, &bitmap, &others, err) < 0 ||
        take_dense(coder, in, (count + 7) / 8, bitmap, NULL, err) < 0 ||
        take_dense(coder, in, kept, others, NULL, err) < 0)
        return -1;
    if (coder->kernels->restore_zeros(bitmap, others, count, room) != kept)
        return format_damaged(err, "holds a bitmap that does not match its values");
    if (out)
        *out = room;
    return 0;
}
