#include "checkpoint/export/files/encrypted.h"

#include <string.h>

#include "base/budget.h"
#include "base/checked.h"
#include "base/mem.h"
#include "formats/mindspore/cipher.h"

/* MindSpore writes frames of 64 MiB and reads any smaller size. */
enum { FRAME_PLAIN_SIZE = 1 << 20 };

struct encrypted_file {
    struct byte_source content;
    struct byte_source *plain;
    struct budget *budget;
    struct cipher *cipher;
    enum cipher_mode mode;
    size_t stride;  /* The size of a full frame. */
    uint8_t *frame; /* Taken by the first read. */
    uint64_t frame_start, frame_end;
};

static int seal_frame(struct encrypted_file *file, uint64_t index, struct error *err)
{
    uint64_t offset = index * FRAME_PLAIN_SIZE;
    size_t size = min_u64(file->plain->size - offset, FRAME_PLAIN_SIZE);

    if (!file->frame)
        file->frame = budget_take(file->budget, file->stride, READ_BUDGET_WAIT_MS, err);
    if (!file->frame)
        return -1;
    file->frame_start = file->frame_end = index * file->stride;
    if (byte_source_read(file->plain, offset, file->frame + cipher_header_size(file->mode), size,
                         err) < 0 ||
        cipher_encrypt_frame(file->cipher, file->frame, size, err) < 0)
        return -1;
    file->frame_end += cipher_frame_size(file->mode, size);
    return 0;
}

static int read_sealed(struct byte_source *content, uint64_t offset, uint8_t *out, size_t size,
                       struct error *err)
{
    struct encrypted_file *file = (struct encrypted_file *)content;

    while (size > 0) {
        if ((offset < file->frame_start || offset >= file->frame_end) &&
            seal_frame(file, offset / file->stride, err) < 0)
            return -1;

        size_t step = min_u64(size, file->frame_end - offset);

        memcpy(out, file->frame + (offset - file->frame_start), step);
        offset += step;
        out += step;
        size -= step;
    }
    return 0;
}

static void close_sealed(struct byte_source *content)
{
    struct encrypted_file *file = (struct encrypted_file *)content;

    budget_return(file->budget, file->frame, file->stride);
    cipher_free(file->cipher);
    byte_source_close(file->plain);
    free(file);
}

int encrypted_file_open(const struct view_inputs *inputs, struct byte_source *plain,
                        struct byte_source **out, struct error *err)
{
    struct bytes key = {inputs->request.output_key.bytes, inputs->request.output_key.size};
    struct encrypted_file *file = mem_alloc(1, sizeof *file, err);

    if (!file) {
        byte_source_close(plain);
        return -1;
    }
    file->plain = plain;
    file->budget = inputs->store->budget;
    file->mode = cipher_mode_from_name(inputs->request.cipher);
    file->stride = cipher_frame_size(file->mode, FRAME_PLAIN_SIZE);
    file->content = (struct byte_source){.read = read_sealed, .close = close_sealed};
    file->content.size = cipher_file_size(file->mode, plain->size, FRAME_PLAIN_SIZE);
    if (cipher_new(file->mode, key, &file->cipher, err) < 0) {
        close_sealed(&file->content);
        return -1;
    }
    *out = &file->content;
    return 0;
}
