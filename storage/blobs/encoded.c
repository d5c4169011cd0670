#include "storage/blobs/encoded.h"

#include <string.h>

#include "storage/blobs/guard.h"

#define MAGIC "ckz"

enum { KIND_AT = sizeof MAGIC - 1, BASES_AT = KIND_AT + 1 };

struct coding {
    struct codec *codec;
    enum codec_kind kind;
    enum dtype dtype;
    struct bytes input;
    const struct bytes *bases;
    struct buffer encoded;
    uint8_t *plain;
    size_t size;
};

static int encode(void *context, struct error *err)
{
    struct coding *coding = context;

    return codec_encode(coding->codec, coding->kind, coding->dtype, coding->input, coding->bases,
                        &coding->encoded, err);
}

static int decode(void *context, struct error *err)
{
    const struct coding *coding = context;

    return codec_decode(coding->codec, coding->input, coding->bases, coding->plain, coding->size,
                        err);
}

static int run(int (*body)(void *context, struct error *err), struct coding *coding,
               struct error *err)
{
    int rc;

    if (codec_new(&coding->codec, err) < 0)
        return -1;
    rc = blob_guard(body, coding, err);
    codec_free(coding->codec);
    return rc;
}

int encoded_make(const struct encoded_header *header, enum dtype dtype, struct bytes plain,
                 const struct bytes bases[CODEC_MAX_BASES], struct buffer *out, struct error *err)
{
    struct coding coding = {.kind = header->kind, .dtype = dtype, .input = plain, .bases = bases};
    uint8_t start[ENCODED_HEADER_SIZE] = MAGIC;
    int rc = -1;

    start[KIND_AT] = (uint8_t)header->kind;
    for (size_t i = 0; i < header->base_count; i++)
        memcpy(start + BASES_AT + i * DIGEST_SIZE, header->bases[i].bytes, DIGEST_SIZE);
    buffer_clear(out);
    if (run(encode, &coding, err) == 0 && buffer_append(out, start, sizeof start, err) == 0)
        rc = buffer_append(out, coding.encoded.data, coding.encoded.size, err);
    buffer_release(&coding.encoded);
    return rc;
}

static int refuse(struct error *err)
{
    return error_set(err, ERROR_DAMAGED, "its object is not that of a compressed blob");
}

int encoded_read_header(struct bytes object, struct encoded_header *out, struct error *err)
{
    struct encoded_header header = {0};
    uint8_t start[ENCODED_HEADER_SIZE];

    if (object.size < sizeof start)
        return refuse(err);
    if (blob_guarded_copy(start, object.data, sizeof start, err) < 0)
        return -1;
    if (memcmp(start, MAGIC, KIND_AT) != 0 || start[KIND_AT] == CODEC_RAW ||
        start[KIND_AT] > CODEC_CAST)
        return refuse(err);
    header.kind = start[KIND_AT];
    for (size_t i = 0; i < CODEC_MAX_BASES; i++) {
        memcpy(header.bases[i].bytes, start + BASES_AT + i * DIGEST_SIZE, DIGEST_SIZE);
        if (!digest_equal(&header.bases[i], &(struct digest){0}))
            header.base_count = i + 1;
    }
    *out = header;
    return 0;
}

int encoded_decode(struct bytes object, const struct bytes bases[CODEC_MAX_BASES], uint8_t *out,
                   size_t size, struct error *err)
{
    struct coding coding = {.bases = bases, .size = size};

    if (object.size < ENCODED_HEADER_SIZE)
        return refuse(err);
    coding.input =
        (struct bytes){object.data + ENCODED_HEADER_SIZE, object.size - ENCODED_HEADER_SIZE};
    coding.plain = out;
    return run(decode, &coding, err);
}
