#include "formats/mindspore/ckpt_scanner.h"

#include <inttypes.h>

#include "formats/input.h"
#include "formats/mindspore/cipher.h"
#include "formats/mindspore/ckpt.h"
#include "formats/parser_kind.h"

static int malformed(const struct ckpt_scanner *scanner, const char *cause, struct error *err)
{
    error_record(err, CODE_BAD_FORMAT,
                 "the record at byte %" PRIu64 " %s; the file is damaged, so save or copy it again",
                 scanner->sound_size, cause);
    return scanner->has_tag ? error_wrap(err, "tensor '%s'", scanner->head.tag) : -1;
}

static void emit_framing(struct ckpt_scanner *scanner, enum ckpt_token_kind kind,
                         struct ckpt_token *out)
{
    *out = (struct ckpt_token){kind, {scanner->framing, scanner->framing_size}};
    scanner->framing_size = 0;
}

/* Moves up to `most` bytes to the framing, and says how many it moved. */
static int take_framing(struct ckpt_scanner *scanner, struct bytes *input, uint64_t most,
                        size_t *taken, struct error *err)
{
    size_t before = scanner->framing_size;

    if (most > CKPT_FRAMING_MAX - before)
        return error_set(err, ERROR_TOO_LARGE,
                         "the record at byte %" PRIu64 " has more than %d bytes of fields around "
                         "its data, which is the limit",
                         scanner->sound_size, CKPT_FRAMING_MAX);
    input_fill(input, scanner->framing, &scanner->framing_size, before + most);
    *taken = scanner->framing_size - before;
    scanner->offset += *taken;
    return 0;
}

static int add_dim(struct ckpt_scanner *scanner, uint64_t dim, struct error *err)
{
    struct ckpt_head *head = &scanner->head;

    if (scanner->has_content)
        return malformed(scanner, "has a dimension after its data", err);
    if (dim > INT64_MAX)
        return malformed(scanner, "declares a negative dimension", err);
    if (head->ndim == LIMIT_DIMS)
        return error_set(err, ERROR_TOO_LARGE, "tensor '%s' has more dimensions than the limit, %d",
                         head->tag, LIMIT_DIMS);
    head->dims[head->ndim++] = dim;
    return 0;
}

static void enter(struct ckpt_scanner *scanner, enum ckpt_level level, uint64_t size)
{
    scanner->level = level;
    scanner->ends[level] = scanner->offset + size;
    scanner->state = level == CKPT_IN_DIMS ? CKPT_AT_NUMBER : CKPT_AT_KEY;
    if (level == CKPT_IN_TENSOR) {
        scanner->has_type = scanner->has_content = false;
        scanner->head.ndim = 0;
    }
}

/* Closes the innermost message, whose last byte was taken. */
static int leave(struct ckpt_scanner *scanner, struct ckpt_token *out, struct error *err)
{
    if (scanner->varint.shift > 0 ||
        (scanner->state != CKPT_AT_KEY && scanner->level != CKPT_IN_DIMS))
        return malformed(scanner, "ends inside a field", err);
    scanner->state = CKPT_AT_KEY;
    if (scanner->level == CKPT_IN_TENSOR && !scanner->has_content)
        return malformed(scanner, "has a tensor with no data field", err);
    if (scanner->level == CKPT_IN_RECORD) {
        if (scanner->tensor_count == 0)
            return malformed(scanner, "holds no tensor", err);
        scanner->has_tag = scanner->has_body = false;
        scanner->tensor_count = 0;
        scanner->sound_size = scanner->offset;
        emit_framing(scanner, CKPT_TOKEN_END, out);
    }
    if (scanner->level == CKPT_IN_TENSOR && !scanner->head.is_map)
        scanner->level = CKPT_IN_RECORD;
    else
        scanner->level--;
    return 0;
}

/* Starts a field that is gathered in the framing: a name, a type or one that is unknown. */
static int start_field(struct ckpt_scanner *scanner, uint64_t size)
{
    scanner->state = CKPT_AT_FIELD;
    scanner->field_size = scanner->left = size;
    return 0;
}

static int end_field(struct ckpt_scanner *scanner, struct error *err)
{
    struct bytes field = {scanner->framing + scanner->framing_size - scanner->field_size,
                          scanner->field_size};
    struct ckpt_head *head = &scanner->head;

    scanner->state = CKPT_AT_KEY;
    if (scanner->level == CKPT_IN_RECORD && scanner->key == KEY_TAG) {
        if (parser_check_name(field, err) < 0)
            return -1;
        memcpy(head->tag, field.data, field.size);
        head->tag[field.size] = '\0';
        scanner->has_tag = true;
    } else if (scanner->level == CKPT_IN_TENSOR && scanner->key == KEY_TYPE) {
        memcpy(head->type, field.data, field.size);
        head->type[field.size] = '\0';
        head->type_size = field.size;
        scanner->has_type = true;
    }
    return 0;
}

static int start_in_record(struct ckpt_scanner *scanner, uint64_t size, struct error *err)
{
    if (scanner->key == KEY_TENSOR || scanner->key == KEY_MAP) {
        if (!scanner->has_tag || scanner->has_body)
            return malformed(scanner, "is not one name followed by one tensor", err);
        scanner->has_body = true;
        scanner->head.is_map = scanner->key == KEY_MAP;
        enter(scanner, scanner->head.is_map ? CKPT_IN_MAP : CKPT_IN_TENSOR, size);
        return 0;
    }
    if (scanner->key == KEY_TAG && scanner->has_tag)
        return malformed(scanner, "has two names", err);
    if (scanner->key == KEY_TAG && size > LIMIT_TENSOR_NAME)
        return error_set(err, ERROR_TOO_LARGE,
                         "the tensor at byte %" PRIu64 " has a name of %" PRIu64
                         " bytes; the limit is %d",
                         scanner->sound_size, size, LIMIT_TENSOR_NAME);
    return start_field(scanner, size);
}

static int start_in_tensor(struct ckpt_scanner *scanner, uint64_t size, struct ckpt_token *out,
                           struct error *err)
{
    if (scanner->key == KEY_PACKED_DIMS) {
        enter(scanner, CKPT_IN_DIMS, size);
        return 0;
    }
    if (scanner->key == KEY_CONTENT) {
        if (!scanner->has_type || scanner->has_content)
            return malformed(scanner, "is not a type followed by one run of data", err);
        scanner->has_content = true;
        scanner->head.content_size = scanner->left = size;
        scanner->head.position = scanner->tensor_count++;
        scanner->state = size > 0 ? CKPT_AT_CONTENT : CKPT_AT_KEY;
        emit_framing(scanner, CKPT_TOKEN_HEAD, out);
        return 0;
    }
    if (scanner->key == KEY_TYPE && (scanner->has_type || size > CKPT_TYPE_MAX))
        return malformed(scanner, "has a second or an overlong type name", err);
    return start_field(scanner, size);
}

static int check_room(const struct ckpt_scanner *scanner, uint64_t size, struct error *err)
{
    uint64_t end = scanner->level == CKPT_IN_FILE ? INT64_MAX : scanner->ends[scanner->level];

    if (size > end - scanner->offset)
        return malformed(scanner, "declares a length that it has no room for", err);
    return 0;
}

static int on_length(struct ckpt_scanner *scanner, uint64_t size, struct ckpt_token *out,
                     struct error *err)
{
    if (check_room(scanner, size, err) < 0)
        return -1;
    if (scanner->level == CKPT_IN_RECORD)
        return start_in_record(scanner, size, err);
    if (scanner->level == CKPT_IN_TENSOR)
        return start_in_tensor(scanner, size, out, err);
    if (scanner->level == CKPT_IN_MAP && scanner->key != KEY_MAP_TENSOR)
        return start_field(scanner, size);
    enter(scanner, scanner->level == CKPT_IN_MAP ? CKPT_IN_TENSOR : CKPT_IN_RECORD, size);
    return 0;
}

/* Fields 1 to 3 are the schema's, so under another wire type they are damage, not extensions. */
static bool is_plausible_key(enum ckpt_level level, uint64_t key)
{
    uint64_t number = key >> 3;

    if (number == 0 || key > UINT32_MAX)
        return false;
    if (number > (level == CKPT_IN_MAP ? 1U : 3U))
        return true;
    return (key & 7) == WIRE_BYTES || (level == CKPT_IN_TENSOR && key == KEY_DIM);
}

static int on_key(struct ckpt_scanner *scanner, uint64_t key, struct error *err)
{
    uint64_t type = key & 7, size = type == WIRE_FIXED64 ? 8 : 4;

    scanner->key = key;
    if (!is_plausible_key(scanner->level, key))
        return malformed(scanner, "has a field that no tensor has", err);
    if (type == WIRE_VARINT || type == WIRE_BYTES) {
        scanner->state = type == WIRE_VARINT ? CKPT_AT_NUMBER : CKPT_AT_LENGTH;
        return 0;
    }
    if (type != WIRE_FIXED64 && type != WIRE_FIXED32)
        return malformed(scanner, "has a field that no tensor has", err);
    return check_room(scanner, size, err) < 0 ? -1 : start_field(scanner, size);
}

static int on_number(struct ckpt_scanner *scanner, uint64_t number, struct error *err)
{
    if (scanner->level == CKPT_IN_DIMS)
        return add_dim(scanner, number, err);
    scanner->state = CKPT_AT_KEY;
    return scanner->key == KEY_DIM ? add_dim(scanner, number, err) : 0;
}

static int scan_varint(struct ckpt_scanner *scanner, struct bytes *input, struct ckpt_token *out,
                       struct error *err)
{
    enum varint_state state = varint_add(&scanner->varint, input->data[0]);
    uint64_t value = scanner->varint.value;
    size_t taken;

    if (take_framing(scanner, input, 1, &taken, err) < 0)
        return -1;
    if (state == VARINT_TOO_LONG)
        return malformed(scanner, "has a number of more than 64 bits", err);
    if (state == VARINT_MORE)
        return 0;
    scanner->varint = (struct varint){0};
    if (scanner->state == CKPT_AT_KEY)
        return on_key(scanner, value, err);
    if (scanner->state == CKPT_AT_NUMBER)
        return on_number(scanner, value, err);
    return on_length(scanner, value, out, err);
}

static bool starts_like_trailer(const struct ckpt_scanner *scanner)
{
    return memcmp(scanner->framing, CKPT_TRAILER_MARK,
                  min_u64(scanner->framing_size, strlen(CKPT_TRAILER_MARK))) == 0;
}

/* Whatever follows the last record is gathered as a trailer first. */
static int scan_trailer(struct ckpt_scanner *scanner, struct bytes *input, struct ckpt_token *out,
                        struct error *err)
{
    size_t taken;

    if (take_framing(scanner, input, CKPT_TRAILER_SIZE - scanner->framing_size, &taken, err) < 0)
        return -1;
    if (scanner->framing_size < CKPT_TRAILER_SIZE)
        return 0;
    scanner->state = CKPT_AT_EXCESS;
    if (starts_like_trailer(scanner)) {
        scanner->has_trailer = true;
        scanner->sound_size = scanner->offset;
        emit_framing(scanner, CKPT_TOKEN_TRAILER, out);
    }
    return 0;
}

static int scan(struct ckpt_scanner *scanner, struct bytes *input, struct ckpt_token *out,
                struct error *err)
{
    size_t taken;

    if (scanner->level == CKPT_IN_FILE && scanner->state == CKPT_AT_KEY &&
        input->data[0] != KEY_RECORD)
        scanner->state = CKPT_AT_TRAILER;
    switch (scanner->state) {
    case CKPT_AT_CONTENT:
        *out = (struct ckpt_token){CKPT_TOKEN_CONTENT, input_take(input, scanner->left)};
        scanner->offset += out->bytes.size;
        scanner->left -= out->bytes.size;
        if (scanner->left == 0)
            scanner->state = CKPT_AT_KEY;
        return 0;
    case CKPT_AT_FIELD:
        if (take_framing(scanner, input, scanner->left, &taken, err) < 0)
            return -1;
        scanner->left -= taken;
        return 0;
    case CKPT_AT_TRAILER:
        return scan_trailer(scanner, input, out, err);
    case CKPT_AT_EXCESS:
        /* Only counted, so that the refusal can give the file's real size. */
        scanner->offset += input_take(input, input->size).size;
        return 0;
    default:
        return scan_varint(scanner, input, out, err);
    }
}

int ckpt_scanner_next(struct ckpt_scanner *scanner, struct bytes *input, struct ckpt_token *out,
                      struct error *err)
{
    int rc = 0;

    *out = (struct ckpt_token){CKPT_TOKEN_NONE, {0}};
    while (rc == 0 && out->kind == CKPT_TOKEN_NONE) {
        if (scanner->state == CKPT_AT_FIELD && scanner->left == 0)
            rc = end_field(scanner, err);
        else if (scanner->level != CKPT_IN_FILE && scanner->offset == scanner->ends[scanner->level])
            rc = leave(scanner, out, err);
        else if (input->size > 0)
            rc = scan(scanner, input, out, err);
        else
            break;
    }
    return rc;
}

static int refuse_excess(const struct ckpt_scanner *scanner, struct error *err)
{
    if (scanner->framing_size >= CIPHER_MAGIC_SIZE &&
        cipher_mode_from_magic(scanner->framing) != CIPHER_NONE)
        return error_set(err, ERROR_BAD_FORMAT,
                         "cipher frames follow the unencrypted tensor '%s'. MindSpore writes hash "
                         "tables and random state in the clear and cannot load the result; save "
                         "without enc_key, or without those",
                         scanner->head.tag);
    return error_set(err, ERROR_BAD_FORMAT,
                     "expected the file to end at %" PRIu64 " bytes, after tensor '%s'%s, but it "
                     "has %" PRIu64 " and the rest is no record; save or copy it again",
                     scanner->sound_size, scanner->head.tag,
                     scanner->has_trailer ? " and the CRC" : "", scanner->offset);
}

int ckpt_scanner_finish(const struct ckpt_scanner *scanner, struct error *err)
{
    if (scanner->offset == scanner->sound_size)
        return 0;
    if (scanner->state == CKPT_AT_TRAILER && starts_like_trailer(scanner))
        return error_set(err, ERROR_BAD_FORMAT,
                         "the file is cut short in the CRC after tensor '%s': expected %d bytes, "
                         "found %zu; save or copy it again",
                         scanner->head.tag, CKPT_TRAILER_SIZE, scanner->framing_size);
    if (scanner->state == CKPT_AT_TRAILER || scanner->state == CKPT_AT_EXCESS)
        return refuse_excess(scanner, err);
    if (scanner->state == CKPT_AT_CONTENT)
        return error_set(err, ERROR_BAD_FORMAT,
                         "the file is cut short in tensor '%s': expected %" PRIu64
                         " bytes, found %" PRIu64 "; save or copy it again",
                         scanner->head.tag, scanner->head.content_size,
                         scanner->head.content_size - scanner->left);
    return error_set(err, ERROR_BAD_FORMAT,
                     "the file is cut short at %" PRIu64 " bytes, in the record %s tensor '%s'; "
                     "save or copy it again",
                     scanner->offset, scanner->has_tag ? "of" : "after", scanner->head.tag);
}
