#include "formats/mindspore/frame_scanner.h"

#include <inttypes.h>

#include "base/endian.h"
#include "formats/input.h"
#include "formats/mindspore/ckpt.h"

/* A header is the magic, in GCM the tag, and then these fields. */
enum { AT_BODY_SIZE = 0, AT_IV_SIZE = 4, AT_IV = 8, AT_SIZE = 24, FIELDS_SIZE = 28 };
enum { SHORT_HEADER_SIZE = CIPHER_MAGIC_SIZE + FIELDS_SIZE };
enum { OLD_FRAME_MAX = 512 << 20 };

static bool fields_agree(const uint8_t *fields)
{
    return endian_load_u32le(fields + AT_IV_SIZE) == CIPHER_IV_SIZE &&
           endian_load_u32le(fields + AT_BODY_SIZE) ==
               (uint64_t)endian_load_u32le(fields + AT_SIZE) + FIELDS_SIZE - AT_IV_SIZE;
}

static int malformed(const struct frame_scanner *scanner, const char *cause, struct error *err)
{
    return error_set(err, ERROR_BAD_FORMAT,
                     "cipher frame %" PRIu64 ", at byte %" PRIu64 ", %s; the file is damaged, so "
                     "save or copy it again",
                     scanner->number + 1, scanner->offset + scanner->size, cause);
}

static int read_fields(struct frame_scanner *scanner, struct error *err)
{
    const uint8_t *fields = scanner->header + scanner->header_filled - FIELDS_SIZE;
    uint64_t size = endian_load_u32le(fields + AT_SIZE);
    uint64_t most = scanner->is_old ? OLD_FRAME_MAX : CIPHER_FRAME_MAX;

    if (!fields_agree(fields))
        return malformed(scanner, "has lengths that contradict each other", err);
    if (size == 0 || size > most + CIPHER_BLOCK_SIZE ||
        (scanner->mode != CIPHER_AES_GCM && size % CIPHER_BLOCK_SIZE != 0))
        return malformed(scanner, "has a size that MindSpore cannot read", err);
    memcpy(scanner->tag, scanner->header + CIPHER_MAGIC_SIZE, CIPHER_TAG_SIZE);
    memcpy(scanner->iv, fields + AT_IV, CIPHER_IV_SIZE);
    scanner->offset += scanner->size + scanner->header_filled;
    scanner->size = scanner->left = size;
    scanner->number++;
    scanner->header_filled = 0;
    scanner->in_frame = true;
    return 0;
}

static int take_header(struct frame_scanner *scanner, struct bytes *input, struct error *err)
{
    enum cipher_mode mode;

    if (!input_fill(input, scanner->header, &scanner->header_filled, SHORT_HEADER_SIZE))
        return 0;
    mode = cipher_mode_from_magic(scanner->header);
    if (scanner->number == 0) {
        scanner->mode = mode;
        /* A tag is random, so it passes for these fields once in 2^64 files. */
        scanner->is_old =
            mode == CIPHER_AES_GCM && fields_agree(scanner->header + CIPHER_MAGIC_SIZE);
    }
    if (mode == CIPHER_NONE)
        return malformed(scanner, "does not start as a frame does", err);
    if (mode != scanner->mode)
        return malformed(scanner, "uses another cipher than the first", err);
    if (!scanner->is_old &&
        !input_fill(input, scanner->header, &scanner->header_filled, cipher_header_size(mode)))
        return 0;
    return read_fields(scanner, err);
}

int frame_scanner_next(struct frame_scanner *scanner, struct bytes *input, struct frame_token *out,
                       struct error *err)
{
    *out = (struct frame_token){FRAME_TOKEN_NONE, {0}};
    if (!scanner->in_frame) {
        if (take_header(scanner, input, err) < 0)
            return -1;
        out->kind = scanner->in_frame ? FRAME_TOKEN_BEGIN : FRAME_TOKEN_NONE;
    } else if (scanner->left == 0) {
        scanner->in_frame = false;
        out->kind = FRAME_TOKEN_END;
    } else if (input->size > 0) {
        *out = (struct frame_token){FRAME_TOKEN_CIPHERTEXT, input_take(input, scanner->left)};
        scanner->left -= out->bytes.size;
    }
    return 0;
}

int frame_scanner_finish(struct frame_scanner *scanner, struct error *err)
{
    uint8_t trailer[CKPT_TRAILER_SIZE];

    if (scanner->in_frame)
        return error_set(err, ERROR_BAD_FORMAT,
                         "the file is cut short in cipher frame %" PRIu64 ": expected %" PRIu64
                         " bytes, found %" PRIu64 "; save or copy it again",
                         scanner->number, scanner->size, scanner->size - scanner->left);
    ckpt_trailer(0, trailer);
    scanner->has_trailer = scanner->header_filled == sizeof trailer &&
                           memcmp(scanner->header, trailer, sizeof trailer) == 0;
    if (scanner->number == 0 || (scanner->header_filled > 0 && !scanner->has_trailer))
        return malformed(scanner, "ends inside its header", err);
    return 0;
}
