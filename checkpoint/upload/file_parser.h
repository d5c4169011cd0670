/* Takes in the bytes of one file: tells what it is, checks it, and builds its record.
 *
 * The name decides whether a file must hold weights, and the content decides their format. A
 * torch.save file is read under any name but .safetensors, and is kept even if that fails. Any
 * other file is kept unread, so a leftover "net.tmp" or "model.safetensors.bak" neither spoils an
 * upload nor joins the model. Errors about the content name the file. */
#ifndef CHECKPOINT_UPLOAD_FILE_PARSER_H
#define CHECKPOINT_UPLOAD_FILE_PARSER_H

#include "base/budget.h"
#include "checkpoint/record/record_builder.h"
#include "checkpoint/upload/upload.h"
#include "storage/index/uploads.h"

struct file_parser;

/* Where a file goes. */
struct file_target {
    const char *path;
    /* The first is for .ckpt and safetensors files, of which commit needs only the record, and the
     * second for the rest. They may be the same. */
    struct blob_writer *weights_writer, *writer;
    /* The version whose file of that path this one may repeat, or 0. If that file was stored
     * verbatim, so is this one: only then do equal bytes have equal digests. */
    int64_t repeats;
};

/* Is shown the stored bytes that an upload continues. */
struct replay_observer {
    void *context;
    void (*see)(void *context, struct bytes bytes);
};

/* Everything is borrowed. The request gives the key and ignore_crc. Its tables are charged to the
 * store's budget until file_parser_free, which accepts NULL. */
int file_parser_new(struct store *store, const struct upload_request *request,
                    struct file_target target, struct file_parser **out, struct error *err);
void file_parser_free(struct file_parser *file_parser);

/* After a failure only file_parser_free is allowed. */
int file_parser_feed(struct file_parser *file_parser, struct bytes input, struct error *err);
/* Feeds the first `size` bytes of a stored file. */
int file_parser_replay(struct file_parser *file_parser, struct store *store,
                       const struct file_record *record, uint64_t size,
                       struct replay_observer observer, struct error *err);
/* As record_builder_snapshot. *out is NULL while too little has arrived to be stored. */
int file_parser_snapshot(struct file_parser *file_parser, bool last, struct file_record **out,
                         struct error *err);
/* The file ends here and is proven. The caller owns *out, which has ended. */
int file_parser_end(struct file_parser *file_parser, struct record_builder **out,
                    struct error *err);
/* The writer that took the file's bytes. */
const struct blob_writer *file_parser_writer(const struct file_parser *file_parser);

/* The rank that a weights file at this path gets from the request. */
int file_parser_rank(const struct upload_request *request, const char *path, int64_t *out,
                     struct error *err);
/* Describes a whole file for the index, with no list of blobs. The entry borrows the path and
 * `encoded`, which gets the stored form of the record. */
int file_parser_entry(const struct upload_request *request, const char *path,
                      const struct file_record *record, struct buffer *encoded,
                      struct upload_entry *out, struct error *err);

#endif
