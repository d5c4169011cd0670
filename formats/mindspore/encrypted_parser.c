/* Decrypts frames as they arrive and feeds the plaintext to a .ckpt parser.
 *
 * A frame of 64 MiB is too large to hold until its tag is checked, so plaintext goes on before it
 * is proven. What the inner parser objects to is therefore held until the frame ends, when a wrong
 * key, damage and a bad record can be told apart. */
#include <inttypes.h>

#include "base/mem.h"
#include "formats/input.h"
#include "formats/mindspore/frame_scanner.h"
#include "formats/parser_kind.h"

enum { STEP_SIZE = 64 << 10 };

struct encrypted_parser {
    struct parser base;
    struct frame_scanner scanner;
    struct cipher_frame frame;
    uint8_t key[CIPHER_KEY_MAX];
    size_t key_size;       /* As given, even if it was too long to keep. */
    struct cipher *cipher; /* Made at the first frame. */
    struct parser *inner;  /* NULL without a key. */

    bool key_is_proven; /* A GCM tag was right. */
    bool first_failed;  /* The first GCM frame failed; the second will show whether the key did. */
    struct error held;  /* The inner parser's objection, unless the kind is ERROR_NONE. */
    uint8_t head[SNIFF_SIZE]; /* The start of the plaintext. */
    size_t head_size;
    uint8_t plain[STEP_SIZE + CIPHER_BLOCK_SIZE];
};

static int wrong_key(const struct encrypted_parser *parser, struct error *err)
{
    return error_set_code(err, CODE_WRONG_KEY,
                          "the key does not open this %s file, or else its first bytes are "
                          "damaged; send the key that it was saved with, in hex, as Checkpoint-Key",
                          cipher_mode_name(parser->scanner.mode));
}

static int damaged(const struct encrypted_parser *parser, uint64_t number, struct error *err)
{
    return error_set(err, ERROR_BAD_FORMAT,
                     "the key is right, but cipher frame %" PRIu64 " is damaged: its %s is wrong; "
                     "save or copy the file again",
                     number, parser->scanner.mode == CIPHER_AES_GCM ? "tag" : "padding");
}

/* A wrong key gives random bytes, which do not look like the start of a .ckpt record. */
static bool key_is_right(const struct encrypted_parser *parser)
{
    return parser->key_is_proven ||
           sniff((struct bytes){parser->head, parser->head_size}) == FILE_TYPE_CKPT;
}

/* Reports what the inner parser objected to, in plaintext whose frames were sound. */
static int report_held(const struct encrypted_parser *parser, struct error *err)
{
    enum file_type content = sniff((struct bytes){parser->head, parser->head_size});

    if (!key_is_right(parser))
        return wrong_key(parser, err);
    if (content == FILE_TYPE_CKPT)
        *err = parser->held;
    else if (content == FILE_TYPE_UNKNOWN)
        file_type_refuse(content, err);
    else
        error_record(err, CODE_NOT_WEIGHTS, "it is %s, but only a .ckpt can be read through a key",
                     file_type_name(content));
    return error_wrap(err, "once decrypted");
}

/* Keeps an objection to the plaintext for later. Other failures are the sink's or the machine's. */
static int hold(struct encrypted_parser *parser, const struct error *problem, struct error *err)
{
    bool is_objection = problem->kind == ERROR_BAD_FORMAT || problem->kind == ERROR_TOO_LARGE;

    *(is_objection ? &parser->held : err) = *problem;
    return is_objection ? 0 : -1;
}

static int pass_on(struct encrypted_parser *parser, size_t size, struct error *err)
{
    struct bytes plain = {parser->plain, size}, rest = plain;
    struct error problem;

    parser->frame.plain_size += size;
    if (parser->first_failed)
        return 0;
    input_fill(&rest, parser->head, &parser->head_size, sizeof parser->head);
    if (parser->held.kind == ERROR_NONE && parser_push(parser->inner, plain, &problem) < 0)
        return hold(parser, &problem, err);
    return 0;
}

static int make_cipher(struct encrypted_parser *parser, struct error *err)
{
    if (parser->scanner.is_old)
        return error_set(
            err, ERROR_BAD_FORMAT,
            "the file has the encryption of MindSpore 1.3 to 1.6, which states neither "
            "its mode nor a tag; save it again with a later MindSpore, or send it "
            "without a key to have it merely kept");
    if (!cipher_key_fits(parser->scanner.mode, parser->key_size))
        return error_set_code(
            err, CODE_WRONG_KEY,
            "the file is encrypted with %s, which takes no key of %zu bytes; send "
            "the key that it was saved with, in hex, as Checkpoint-Key",
            cipher_mode_name(parser->scanner.mode), parser->key_size);
    return cipher_new(parser->scanner.mode, (struct bytes){parser->key, parser->key_size},
                      &parser->cipher, err);
}

static int begin_frame(struct encrypted_parser *parser, struct error *err)
{
    const struct frame_scanner *scanner = &parser->scanner;
    struct cipher_frame *frame = &parser->frame;

    frame->offset = scanner->offset;
    frame->plain_offset += frame->plain_size;
    frame->plain_size = parser->inner ? 0 : scanner->size;
    memcpy(frame->iv, scanner->iv, sizeof frame->iv);
    if (!parser->inner)
        return 0;
    if (!parser->cipher && make_cipher(parser, err) < 0)
        return -1;
    return cipher_open_begin(parser->cipher, scanner->iv, scanner->tag, err);
}

static int decrypt(struct encrypted_parser *parser, struct bytes input, struct error *err)
{
    size_t size;

    while (parser->inner && input.size > 0) {
        struct bytes step = input_take(&input, STEP_SIZE);

        if (cipher_open_add(parser->cipher, step, parser->plain, &size, err) < 0 ||
            pass_on(parser, size, err) < 0)
            return -1;
    }
    return 0;
}

static int judge_frame(struct encrypted_parser *parser, struct error *err)
{
    bool is_gcm = parser->scanner.mode == CIPHER_AES_GCM;
    size_t size;
    bool sound = cipher_open_end(parser->cipher, parser->plain, &size);

    if (parser->first_failed)
        return sound ? damaged(parser, 1, err) : wrong_key(parser, err);
    if (!sound && key_is_right(parser))
        return damaged(parser, parser->scanner.number, err);
    if (!sound) {
        parser->first_failed = true;
        return is_gcm ? 0 : wrong_key(parser, err);
    }
    parser->key_is_proven = is_gcm;
    if (pass_on(parser, size, err) < 0)
        return -1;
    return parser->held.kind == ERROR_NONE ? 0 : report_held(parser, err);
}

static int end_frame(struct encrypted_parser *parser, struct error *err)
{
    const struct parser_sink *sink = &parser->base.sink;

    if (parser->inner && judge_frame(parser, err) < 0)
        return -1;
    return parser->first_failed ? 0 : sink->frame(sink->context, &parser->frame, err);
}

static int push(struct parser *base, struct bytes input, struct error *err)
{
    struct encrypted_parser *parser = (struct encrypted_parser *)base;
    struct frame_token token;

    do {
        if (frame_scanner_next(&parser->scanner, &input, &token, err) < 0 ||
            (token.kind == FRAME_TOKEN_BEGIN && begin_frame(parser, err) < 0) ||
            (token.kind == FRAME_TOKEN_CIPHERTEXT && decrypt(parser, token.bytes, err) < 0) ||
            (token.kind == FRAME_TOKEN_END && end_frame(parser, err) < 0))
            return -1;
    } while (token.kind != FRAME_TOKEN_NONE);
    return 0;
}

static int finish(struct parser *base, struct parser_summary *out, struct error *err)
{
    struct encrypted_parser *parser = (struct encrypted_parser *)base;
    struct error problem;

    if (parser->first_failed)
        return wrong_key(parser, err);
    if (frame_scanner_finish(&parser->scanner, err) < 0)
        return -1;
    if (parser->inner && parser_finish(parser->inner, out, &problem) < 0)
        return hold(parser, &problem, err) < 0 ? -1 : report_held(parser, err);
    out->cipher = parser->scanner.mode;
    if (!parser->scanner.has_trailer)
        return 0;
    return base->sink.warning(base->sink.context, "crc_outside_encryption",
                              "it was saved with both enc_key and crc_check, which leaves an empty "
                              "CRC that MindSpore cannot load; a view of it loads",
                              err);
}

static void release(struct parser *base)
{
    struct encrypted_parser *parser = (struct encrypted_parser *)base;

    parser_free(parser->inner);
    cipher_free(parser->cipher);
    cipher_wipe(parser, sizeof *parser);
    mem_free(parser);
}

struct parser *encrypted_parser_new(const struct parser_sink *sink, struct bytes key,
                                    struct error *err)
{
    static const struct parser_kind KIND = {push, finish, release, NULL};
    struct encrypted_parser *parser = mem_alloc(1, sizeof *parser, err);

    if (!parser)
        return NULL;
    parser->base.kind = &KIND;
    if (key.size == 0)
        return &parser->base;
    if (parser_new(FILE_TYPE_CKPT, (struct bytes){0}, sink, &parser->inner, err) < 0) {
        mem_free(parser);
        return NULL;
    }
    parser->key_size = key.size;
    memcpy(parser->key, key.data, min_u64(key.size, sizeof parser->key));
    return &parser->base;
}
