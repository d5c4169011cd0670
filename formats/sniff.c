#include "formats/sniff.h"

#include <ctype.h>
#include <strings.h>

#include "base/endian.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/input.h"
#include "formats/mindspore/cipher.h"
#include "formats/mindspore/protobuf.h"
#include "formats/pytorch/zip.h"
#include "formats/tar/tar.h"

#define SEND_WEIGHTS "send a MindSpore .ckpt, a safetensors or a torch.save file"
#define RENAME_TORCH "give it a name such as model.pt"
#define FETCH_AGAIN "a download probably saved an error reply, so check its address and your access"

static const struct {
    const char *name, *advice;
} CONTENTS[FILE_TYPE_COUNT] = {
    [FILE_TYPE_UNKNOWN] =
        {"of no known format",
         "if it should be a .ckpt or safetensors file, it is cut short or damaged"},
    [FILE_TYPE_CKPT] = {"a MindSpore .ckpt file", "send it as a weights file"},
    [FILE_TYPE_SAFETENSORS] = {"a safetensors file", "send it as a weights file"},
    [FILE_TYPE_ENCRYPTED] = {"an encrypted MindSpore file", "send its key as Checkpoint-Key"},
    [FILE_TYPE_STRATEGY] = {"a MindSpore strategy file",
                            "send it beside the rank files, or to /v1/layouts/NAME"},
    [FILE_TYPE_GROUP] = {"a MindSpore group file", "send it beside the rank files"},
    [FILE_TYPE_TORCH] = {"a zip that PyTorch saved", RENAME_TORCH},
    [FILE_TYPE_TORCH_LEGACY] = {"a pickle that PyTorch saved", RENAME_TORCH},
    [FILE_TYPE_TAR] = {"a tar archive", "PUT it to the version itself, which unpacks it"},
    [FILE_TYPE_EMPTY] = {"empty", "the save or the copy that made it did not finish"},
    [FILE_TYPE_ZEROS] = {"all zero bytes at its start",
                         "it is a tar of no files, or the save that made it did not finish"},
    [FILE_TYPE_LFS_POINTER] = {"a Git LFS pointer", "run `git lfs pull` to fetch the real file"},
    [FILE_TYPE_HTML] = {"an HTML page", FETCH_AGAIN},
    [FILE_TYPE_XML] = {"an XML document", FETCH_AGAIN},
    [FILE_TYPE_JSON] = {"a JSON document", SEND_WEIGHTS},
    [FILE_TYPE_TEXT] = {"plain text", SEND_WEIGHTS},
    [FILE_TYPE_ZIP] = {"a zip archive that does not begin as PyTorch's do",
                       "save the tensors with torch.save, or send a folder as a tar"},
    [FILE_TYPE_PICKLE] = {"a plain Python pickle",
                          "save the tensors with torch.save or safetensors.torch.save_file"},
    [FILE_TYPE_GGUF] =
        {"a GGUF file",
         "send the safetensors that it was made from, or keep it under a .gguf name"},
    [FILE_TYPE_NPY] = {"a numpy .npy array", "save it with safetensors.numpy.save_file"},
    [FILE_TYPE_HDF5] = {"an HDF5 file", "convert it to safetensors"},
    [FILE_TYPE_GZIP] = {"compressed with gzip",
                        "pipe it through `gzip -dc`, or run tar without -z"},
    [FILE_TYPE_ZSTD] = {"compressed with zstd", "pipe it through `zstd -dc`"},
    [FILE_TYPE_XZ] = {"compressed with xz", "pipe it through `xz -dc`"},
    [FILE_TYPE_BZIP2] = {"compressed with bzip2", "pipe it through `bzip2 -dc`"},
    [FILE_TYPE_FORM] = {"a multipart form", "send the bare file, with curl -T in place of -F"},
    [FILE_TYPE_APPLEDOUBLE] = {"macOS's ._ companion of a file", "run tar with COPYFILE_DISABLE=1"},
};

#define SIGNATURE(text, content)                                                                   \
    {                                                                                              \
        text, sizeof(text) - 1, content                                                            \
    }

static const struct {
    const char *start;
    size_t size;
    enum file_type content;
} SIGNATURES[] = {
    SIGNATURE("PK\x03\x04", FILE_TYPE_ZIP),
    SIGNATURE("PK\x05\x06", FILE_TYPE_ZIP),
    SIGNATURE("\x80\x02", FILE_TYPE_PICKLE),
    SIGNATURE("\x80\x03", FILE_TYPE_PICKLE),
    SIGNATURE("\x80\x04", FILE_TYPE_PICKLE),
    SIGNATURE("\x80\x05", FILE_TYPE_PICKLE),
    SIGNATURE("GGUF", FILE_TYPE_GGUF),
    SIGNATURE("\x93NUMPY", FILE_TYPE_NPY),
    SIGNATURE("\x89HDF\r\n", FILE_TYPE_HDF5),
    SIGNATURE("\x1f\x8b\x08", FILE_TYPE_GZIP),
    SIGNATURE("\x28\xb5\x2f\xfd", FILE_TYPE_ZSTD),
    SIGNATURE("\xfd\x37zXZ\0", FILE_TYPE_XZ),
    SIGNATURE("BZh", FILE_TYPE_BZIP2),
    SIGNATURE("\0\x05\x16\x07", FILE_TYPE_APPLEDOUBLE),
};

const char *file_type_name(enum file_type content)
{
    return CONTENTS[content].name;
}

int file_type_refuse(enum file_type content, struct error *err)
{
    return error_set_code(err, CODE_NOT_WEIGHTS, "expected weights, but it is %s; %s",
                          CONTENTS[content].name, CONTENTS[content].advice);
}

static bool take_byte(struct bytes *rest, uint8_t byte)
{
    return rest->size > 0 && rest->data[0] == byte && input_take(rest, 1).size == 1;
}

static bool take_varint(struct bytes *rest, uint64_t *out)
{
    enum varint_state state = VARINT_MORE;
    struct varint varint = {0};

    while (state == VARINT_MORE && rest->size > 0)
        state = varint_add(&varint, input_take(rest, 1).data[0]);
    *out = varint.value;
    return state == VARINT_DONE;
}

/* Takes a one-byte key and the number or length after it. */
static bool take_field(struct bytes *rest, uint8_t key, uint64_t *number)
{
    return take_byte(rest, key) && take_varint(rest, number);
}

/* Each of MindSpore's files is a list of items, and an item is a name followed by a message. This
 * takes an item's start up to the end of the name, if the head reaches that far. */
static bool take_item_name(struct bytes *rest, uint8_t key)
{
    uint64_t item_size, name_size;
    struct bytes name;

    if (!take_field(rest, key, &item_size) || !take_field(rest, KEY_TAG, &name_size) ||
        name_size >= item_size)
        return false;
    name = input_take(rest, name_size);
    return name.size == name_size ||
           (name.size > LIMIT_TENSOR_NAME && text_is_utf8(name.data, name.size));
}

/* An item of a group file begins like a tensor record, with its ranks where the dims would be, but
 * nothing follows them. */
static enum file_type sniff_record(struct bytes rest)
{
    uint64_t size, number;
    struct bytes body;

    if (!take_item_name(&rest, KEY_RECORD))
        return FILE_TYPE_UNKNOWN;
    if (rest.size == 0)
        return FILE_TYPE_CKPT;
    if (take_field(&rest, KEY_MAP, &size))
        return take_byte(&rest, KEY_MAP_TENSOR) ? FILE_TYPE_CKPT : FILE_TYPE_UNKNOWN;
    if (!take_field(&rest, KEY_TENSOR, &size))
        return FILE_TYPE_UNKNOWN;
    body = input_take(&rest, size);
    bool is_whole = body.size == size;
    size_t dims = 0;

    while (take_field(&body, KEY_DIM, &number))
        dims++;
    if (take_field(&body, KEY_PACKED_DIMS, &number))
        input_take(&body, number);
    if (body.size == 0)
        return is_whole || dims > LIMIT_DIMS ? FILE_TYPE_GROUP : FILE_TYPE_CKPT;
    if (!take_byte(&body, KEY_TYPE))
        return FILE_TYPE_UNKNOWN;
    return body.size < 2 || isalpha(body.data[1]) ? FILE_TYPE_CKPT : FILE_TYPE_UNKNOWN;
}

/* A group file with no groups is its list of ranks alone. */
static bool is_rank_list(struct bytes rest)
{
    enum { KEY_RANK_LIST = 2 << 3 | WIRE_BYTES };
    uint64_t size, rank;

    if (!take_field(&rest, KEY_RANK_LIST, &size) || size < rest.size)
        return false;
    while (take_field(&rest, KEY_DIM, &rank))
        continue;
    return rest.size == 0;
}

static bool is_strategy(struct bytes rest)
{
    enum {
        KEY_STAGE = 1 << 3 | WIRE_VARINT,
        KEY_STRATEGY_ITEM = 2 << 3 | WIRE_BYTES,
        KEY_LAYOUT_ITEM = 3 << 3 | WIRE_BYTES,
        KEY_ITEM_BODY = 2 << 3 | WIRE_BYTES,
    };
    uint64_t stage;

    if (!take_field(&rest, KEY_STAGE, &stage))
        return false;
    if (rest.size == 0)
        return true;
    return take_item_name(&rest,
                          rest.data[0] == KEY_LAYOUT_ITEM ? KEY_LAYOUT_ITEM : KEY_STRATEGY_ITEM) &&
           (rest.size == 0 || take_byte(&rest, KEY_ITEM_BODY));
}

static struct bytes skip_space(struct bytes text)
{
    while (text.size > 0 && isspace(text.data[0]))
        input_take(&text, 1);
    return text;
}

/* The length may be absurd, which the parser reports, as long as it is not text. */
static bool is_safetensors(struct bytes head)
{
    struct bytes length = input_take(&head, 8);

    head = skip_space(head);
    if (!take_byte(&head, '{'))
        return false;
    if (endian_load_u64le(length.data) <= LIMIT_SAFETENSORS_HEADER)
        return true;
    head = skip_space(head);
    return (memchr(length.data, 0, length.size) || !text_is_utf8(length.data, length.size)) &&
           (take_byte(&head, '"') || take_byte(&head, '}'));
}

/* PyTorch 1.5 wrote `version` first, and later releases write the pickle first. */
static bool is_torch_zip(struct bytes head)
{
    const uint8_t *slash;
    struct bytes name;

    if (head.size < ZIP_SIGNATURE_SIZE || endian_load_u32le(head.data) != ZIP_LOCAL ||
        zip_record_size(head) > head.size)
        return false;
    name = zip_read_entry(head).name;
    if (!(slash = memchr(name.data, '/', name.size)))
        return false;
    input_take(&name, (size_t)(slash - name.data));
    return input_is(name, "/data.pkl") || input_is(name, "/version");
}

/* The first pickle is one number. From protocol 4 on, a frame's opcode and length precede it. */
static bool is_torch_legacy(struct bytes head)
{
    static const char MAGIC[] = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.";
    enum { PROTO = 0x80, FRAME = 0x95 };

    if (!take_byte(&head, PROTO))
        return false;
    input_take(&head, 1);
    if (take_byte(&head, FRAME))
        input_take(&head, 8);
    return input_is(input_take(&head, strlen(MAGIC)), MAGIC);
}

static bool is_text(struct bytes head)
{
    /* The head may end inside a character. */
    size_t slack = head.size == SNIFF_SIZE ? 3 : 0;

    while (head.size > slack) {
        size_t size = text_utf8_length(head.data, head.size);

        if (size == 0 || (head.data[0] < ' ' && !isspace(head.data[0])))
            return false;
        input_take(&head, size);
    }
    return true;
}

static bool starts_with(struct bytes text, const char *start)
{
    size_t size = strlen(start);

    return text.size >= size && strncasecmp((const char *)text.data, start, size) == 0;
}

static enum file_type sniff_text(struct bytes head)
{
    static const char DISPOSITION[] = "\r\nContent-Disposition: form-data";
    struct bytes text = skip_space(text_skip_bom(head));

    if (starts_with(text, "--") && memmem(text.data, text.size, DISPOSITION, strlen(DISPOSITION)))
        return FILE_TYPE_FORM;
    if (starts_with(text, "<!doctype html") || starts_with(text, "<html"))
        return FILE_TYPE_HTML;
    if (!is_text(head))
        return FILE_TYPE_UNKNOWN;
    if (starts_with(text, "version ") && memmem(text.data, text.size, "git-lfs", 7))
        return FILE_TYPE_LFS_POINTER;
    if (starts_with(text, "<"))
        return starts_with(text, "<?xml") ? FILE_TYPE_XML : FILE_TYPE_HTML;
    return starts_with(text, "{") || starts_with(text, "[") ? FILE_TYPE_JSON : FILE_TYPE_TEXT;
}

enum file_type sniff(struct bytes head)
{
    enum file_type content;

    head.size = min_u64(head.size, SNIFF_SIZE);
    if (input_is_zero(head))
        return head.size == 0 ? FILE_TYPE_EMPTY : FILE_TYPE_ZEROS;
    /* These two go first: a member's name and a header's length can imitate any signature. */
    if (head.size >= TAR_BLOCK_SIZE && tar_is_header(head.data))
        return FILE_TYPE_TAR;
    if (is_safetensors(head))
        return FILE_TYPE_SAFETENSORS;
    if (head.size >= CIPHER_MAGIC_SIZE && cipher_mode_from_magic(head.data) != CIPHER_NONE)
        return FILE_TYPE_ENCRYPTED;
    if (is_torch_zip(head))
        return FILE_TYPE_TORCH;
    if (is_torch_legacy(head))
        return FILE_TYPE_TORCH_LEGACY;
    for (size_t i = 0; i < COUNT_OF(SIGNATURES); i++) {
        if (head.size >= SIGNATURES[i].size &&
            memcmp(head.data, SIGNATURES[i].start, SIGNATURES[i].size) == 0)
            return SIGNATURES[i].content;
    }
    content = sniff_text(head);
    if (content != FILE_TYPE_UNKNOWN)
        return content;
    if (is_strategy(head))
        return FILE_TYPE_STRATEGY;
    return is_rank_list(head) ? FILE_TYPE_GROUP : sniff_record(head);
}
