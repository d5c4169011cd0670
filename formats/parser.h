/* Push parsers for weights files: .ckpt, encrypted .ckpt, safetensors and torch.save's.
 *
 * 1. The `skeleton` and `data` events, end to end, are the input: each byte once and in order. For
 *    an encrypted file they are its plaintext. They may lag the input by one record header.
 * 2. How the input is cut into pushes changes only how those two events are cut.
 * 3. Tensors do not nest. Skeleton may fall between the data of a tensor split over records.
 * 4. Memory follows the names, the header and the pickle that arrived, never a declared size.
 * 5. Nothing is proven until parser_finish succeeds. After a failure only parser_free is allowed.
 *
 * A malformed file is ERROR_BAD_FORMAT and one past a limit ERROR_TOO_LARGE. Messages name the
 * tensor; the caller adds the file. A PyTorch file that cannot be read is no error, since it is
 * kept all the same: its summary says why, and its tensors then count for nothing. */
#ifndef FORMATS_PARSER_H
#define FORMATS_PARSER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/tensor.h"
#include "formats/mindspore/cipher.h"
#include "formats/sniff.h"

#define PARSER_NO_TENSOR SIZE_MAX

/* A tensor that lies inside a PyTorch storage. */
struct parser_view {
    struct tensor tensor;
    uint64_t offset;         /* Of its first element, in bytes. */
    const uint64_t *strides; /* In elements; NULL if it is dense and row-major. */
};

/* A callback that fails ends the parse with its own error. Any may be NULL. Arguments last for the
 * call, except the name in `begin` and `end`, which lasts until parser_free. */
struct parser_sink {
    void *context;
    /* Never empty. */
    int (*skeleton)(void *context, struct bytes bytes, struct error *err);
    /* The descriptor is final, except for strings and opaque tensors: their `bytes` is 0 here, and
     * their shape and flags are known only at `end`. `replaces` is PARSER_NO_TENSOR, or the number,
     * counting `begin` events from 0, of an earlier tensor of this name. MindSpore loads only the
     * later one, so the earlier one's bytes now merely belong to the file. */
    int (*begin)(void *context, const struct tensor *tensor, size_t replaces, struct error *err);
    /* Never empty; may end inside an element. */
    int (*data)(void *context, struct bytes bytes, struct error *err);
    int (*end)(void *context, const struct tensor *tensor, struct error *err);
    /* In a PyTorch file, these two stand around the data instead of `begin` and `end`. The views
     * are ordered by offset. The data falls short of `size` only in a file that is not read. */
    int (*storage)(void *context, uint64_t size, const struct parser_view *views, size_t count,
                   struct error *err);
    int (*storage_end)(void *context, struct error *err);
    /* An entry of a safetensors file's __metadata__, before the first tensor. Both are UTF-8 with a
     * NUL after them. MindSpore's Int4 marks are left out: they become TENSOR_INT4. */
    int (*metadata)(void *context, struct bytes key, struct bytes value, struct error *err);
    /* A frame of an encrypted file, once it is whole. Without a key, a CBC frame's plain_size
     * includes its padding. */
    int (*frame)(void *context, const struct cipher_frame *frame, struct error *err);
    /* Something that the uploader should know: "repeated_tensor", "incremental" or
     * "crc_outside_encryption". `code` is a string literal. Each is raised once for a file. */
    int (*warning)(void *context, const char *code, const char *detail, struct error *err);
};

enum crc_state { CRC_ABSENT, CRC_GOOD, CRC_MISMATCH };

/* Retention knows a damaged file by these ends of its stored warning. */
#define TORCH_CUT_SHORT "it is cut short, so the save or the copy that made it did not finish"
#define TORCH_FAILS_CRC                                                                            \
    "one of its entries fails its CRC; if it is intact, upload it with ignore_crc=true"

struct torch_summary {
    char unread[400]; /* Why its tensors must not be served; empty if they may be. */
    /* It is several archives end to end. Those after the first gave only a bare tensor each, named
     * by the archive's offset in the file. */
    bool is_run;
    /* Of the first archive, or the only one. */
    uint64_t pickle_offset, pickle_size;
    size_t first_tensor_count;
    bool first_is_bare;
};

struct parser_summary {
    /* A mismatch does not fail the parse, since the caller may have been told to accept it. */
    enum crc_state crc;
    bool crc_marked;      /* ckptd wrote the sum for this very file, so it cannot be a stale one. */
    char crc_detail[160]; /* For CRC_MISMATCH: the stated and the computed sum, in words. */
    enum cipher_mode cipher; /* CIPHER_NONE unless the file is encrypted. */
    struct torch_summary torch;
};

struct parser;

/* `content` is FILE_TYPE_CKPT, FILE_TYPE_SAFETENSORS, FILE_TYPE_ENCRYPTED, FILE_TYPE_TORCH or
 * FILE_TYPE_TORCH_LEGACY; any other fails as
 * file_type_refuse does. The sink and the key are copied. The key matters only to an encrypted
 * file: if it is empty, the frames are checked for form and `frame` and `warning` are the only
 * events. A key that does not open the file is ERROR_FORBIDDEN with the code "wrong_key", from a
 * later call. The caller ends *out with parser_free, which accepts NULL and wipes key and
 * plaintext. */
int parser_new(enum file_type content, struct bytes key, const struct parser_sink *sink,
               struct parser **out, struct error *err);
/* Takes the next bytes of the file, starting with those that were sniffed. */
int parser_push(struct parser *parser, struct bytes input, struct error *err);
/* The file ends here. Events may still be raised. */
int parser_finish(struct parser *parser, struct parser_summary *out, struct error *err);
/* About how much memory a parser of PyTorch's files holds; 0 for the others. */
size_t parser_weight(const struct parser *parser);
void parser_free(struct parser *parser);

#endif
