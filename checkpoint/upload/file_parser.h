/* Takes in the bytes of one file: tells what it is, checks it, and builds its record.
 *
 * The name decides whether a file must hold weights, and the content decides their format. Any
 * other file is kept unread, so a leftover "net.tmp" or "model.safetensors.bak" neither spoils an
 * upload nor joins the model. Errors about the content name the file. */
#ifndef CHECKPOINT_UPLOAD_FILE_PARSER_H
#define CHECKPOINT_UPLOAD_FILE_PARSER_H

#include "base/budget.h"
#include "checkpoint/record/record_builder.h"
#include "checkpoint/upload/upload.h"
#include "storage/index/uploads.h"

struct file_parser;

/* Everything is borrowed. The request gives the key and ignore_crc. Weights go to `weights_writer`
 * and any other file to `writer`; they may be the same. Its tables are charged to the budget until
 * file_parser_free, which accepts NULL. */
int file_parser_new(struct budget *budget, const struct upload_request *request, const char *path,
                    struct blob_writer *writer, struct blob_writer *weights_writer,
                    struct file_parser **out, struct error *err);
void file_parser_free(struct file_parser *file_parser);

/* After a failure only file_parser_free is allowed. */
int file_parser_feed(struct file_parser *file_parser, struct bytes input, struct error *err);
/* Feeds the first `size` bytes of a stored file, and adds them to `hasher` unless it is NULL. */
int file_parser_replay(struct file_parser *file_parser, struct store *store,
                       const struct file_record *record, uint64_t size, struct hasher *hasher,
                       struct error *err);
/* As record_builder_snapshot. *out is NULL while too little has arrived to be stored. */
int file_parser_snapshot(struct file_parser *file_parser, bool last, struct file_record **out,
                         struct error *err);
/* The file ends here and is proven. The caller owns *out, which has ended. */
int file_parser_end(struct file_parser *file_parser, struct record_builder **out,
                    struct error *err);
/* What the file proved to be. */
enum file_kind file_parser_kind(const struct file_parser *file_parser);

/* The rank that a weights file at this path gets from the request. */
int file_parser_rank(const struct upload_request *request, const char *path, int64_t *out,
                     struct error *err);
/* Describes a whole file for the index, with no list of blobs. The entry borrows the path and
 * `encoded`, which gets the stored form of the record. */
int file_parser_entry(const struct upload_request *request, const char *path,
                      const struct file_record *record, struct buffer *encoded,
                      struct upload_entry *out, struct error *err);

#endif
