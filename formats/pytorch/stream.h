/* What the parsers of torch.save's two formats share: pickles and storages as they pass, and giving
 * up. A file that cannot be read is no failure. The rest of it passes as one storage with no
 * tensors, and the summary says why. */
#ifndef FORMATS_PYTORCH_STREAM_H
#define FORMATS_PYTORCH_STREAM_H

#include "base/table.h"
#include "formats/parser_kind.h"
#include "formats/pytorch/tensors.h"

#define TORCH_BIG_ENDIAN "it was saved on a big-endian machine"

struct torch_stream;

/* Takes bytes from the front of the input, which is not empty, or moves on to another state. With
 * ERROR_BAD_FORMAT or ERROR_TOO_LARGE it gives up, at a byte that must not depend on how the input
 * was cut. */
typedef int torch_step(struct torch_stream *stream, struct bytes *input, struct error *err);

/* The first member of each parser's own struct. */
struct torch_stream {
    struct parser parser;
    uint64_t position; /* In the file. */
    struct torch_summary summary;
    bool gave_up; /* No step follows, and the pickles are forgotten. */

    /* The rest is this module's own. */
    bool sink_failed, in_storage;
    struct pickle_scan scan;
    struct buffer pickle;
    struct arena arena; /* For the saved object. */
    struct torch_tensors found;
    struct table by_key;
    struct viewed_storage *storages;
    uint64_t storage_left;
};

int torch_stream_push(struct torch_stream *stream, torch_step *step, struct bytes input,
                      struct error *err);
/* `is_whole` says that the format allows the file to end here. */
int torch_stream_finish(struct torch_stream *stream, bool is_whole, struct parser_summary *out,
                        struct error *err);
size_t torch_stream_weight(const struct parser *parser);
void torch_stream_release(struct torch_stream *stream);

/* Passes bytes on as skeleton. */
int torch_stream_skip(struct torch_stream *stream, struct bytes bytes, struct error *err);
/* Passes them on too, and moves them to `field` until it has `size` bytes. */
int torch_stream_fill(struct torch_stream *stream, struct bytes *input, struct buffer *field,
                      size_t size, struct error *err);

/* Takes bytes of a pickle. Once it has ended, out->root is set, and lasts until
 * torch_stream_forget. */
int torch_stream_take_pickle(struct torch_stream *stream, struct bytes *input, struct pickle *out,
                             struct error *err);
/* The pickle that just ended is the saved object. If `bare_name` is not NULL, only a bare tensor is
 * reported, under that name. Otherwise all are, or summary.unread says why none is. */
int torch_stream_open_object(struct torch_stream *stream, const struct pickle *pickle,
                             const char *bare_name, struct error *err);
/* Fails unless each of the object's storages has passed. */
int torch_stream_check_storages(const struct torch_stream *stream, struct error *err);
/* Lets go of the object and of every pickle. */
void torch_stream_forget(struct torch_stream *stream);

/* The object's storage of that key, or NULL. */
const struct torch_storage *torch_stream_find(const struct torch_stream *stream, struct bytes key);
int torch_stream_begin_storage(struct torch_stream *stream, const struct torch_storage *storage,
                               struct error *err);
/* Takes bytes of that storage. It has ended once torch_stream_in_storage is false, which for an
 * empty one is at once. */
int torch_stream_take_storage(struct torch_stream *stream, struct bytes *input, struct error *err);
bool torch_stream_in_storage(const struct torch_stream *stream);

#endif
