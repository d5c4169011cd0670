/* A .ckpt file that is encrypted while it is read. */
#include <string.h>

#include "base/account.h"
#include "base/checked.h"
#include "checkpoint/export/files/files.h"
#include "checkpoint/export/planned_file.h"
#include "formats/mindspore/cipher.h"

/* MindSpore writes frames of 64 MiB and reads any smaller size. */
enum { FRAME_PLAIN_SIZE = 1 << 20 };

struct encrypted_file {
    struct wrapped_file wrapped;
    enum cipher_mode mode;
    size_t stride; /* The size of a full frame. */
};

struct encrypted_reader {
    struct wrapped_reader wrapped;
    struct cipher *cipher;
    uint8_t *frame; /* Taken by the first read. */
    uint64_t frame_start, frame_end;
};

static const struct encrypted_file *file_of(const struct byte_reader *reader)
{
    return (const struct encrypted_file *)reader->source;
}

static int start_encrypted(struct byte_reader *reader, struct error *err)
{
    const struct view_key *key = &reader->inputs->request.output_key;

    if (wrapped_file_start(reader, err) < 0)
        return -1;
    return cipher_new(file_of(reader)->mode, (struct bytes){key->bytes, key->size},
                      &((struct encrypted_reader *)reader)->cipher, err);
}

static int encrypt_frame(struct byte_reader *reader, uint64_t index, struct error *err)
{
    const struct encrypted_file *file = file_of(reader);
    struct encrypted_reader *own = (struct encrypted_reader *)reader;
    uint64_t offset = index * FRAME_PLAIN_SIZE;
    size_t size = min_u64(file->wrapped.inner->size - offset, FRAME_PLAIN_SIZE);

    if (!own->frame)
        own->frame = account_take(reader->inputs->store->budget, file->stride, err);
    if (!own->frame)
        return -1;
    own->frame_start = own->frame_end = index * file->stride;
    if (byte_reader_read(own->wrapped.inner, offset, own->frame + cipher_header_size(file->mode),
                         size, err) < 0 ||
        cipher_encrypt_frame(own->cipher, own->frame, size, err) < 0)
        return -1;
    own->frame_end += cipher_frame_size(file->mode, size);
    return 0;
}

static int read_encrypted(struct byte_reader *reader, uint64_t offset, uint8_t *out, size_t size,
                          struct error *err)
{
    struct encrypted_reader *own = (struct encrypted_reader *)reader;

    while (size > 0) {
        if ((offset < own->frame_start || offset >= own->frame_end) &&
            encrypt_frame(reader, offset / file_of(reader)->stride, err) < 0)
            return -1;

        size_t step = min_u64(size, own->frame_end - offset);

        memcpy(out, own->frame + (offset - own->frame_start), step);
        offset += step;
        out += step;
        size -= step;
    }
    return 0;
}

static void stop_encrypted(struct byte_reader *reader)
{
    struct encrypted_reader *own = (struct encrypted_reader *)reader;

    budget_return(reader->inputs->store->budget, own->frame, file_of(reader)->stride);
    cipher_free(own->cipher);
    wrapped_file_stop(reader);
}

int encrypted_file_new(const struct byte_source *plain, const char *cipher,
                       const struct byte_source **out, struct error *err)
{
    static const struct byte_source_ops ops = {sizeof(struct encrypted_reader), start_encrypted,
                                               read_encrypted, stop_encrypted,
                                               wrapped_file_release};
    struct encrypted_file *file = wrapped_file_new(&ops, sizeof *file, plain, err);

    if (!file)
        return -1;
    file->mode = cipher_mode_from_name(cipher);
    file->stride = cipher_frame_size(file->mode, FRAME_PLAIN_SIZE);
    file->wrapped.source.size = cipher_file_size(file->mode, plain->size, FRAME_PLAIN_SIZE);
    file->wrapped.source.identity = (struct digest){0};
    *out = &file->wrapped.source;
    return 0;
}
