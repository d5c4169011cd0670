/* Builds a file's record from a parser's events, and stores its bytes on the way.
 *
 * A plain weights file arrives as events. Any other file arrives verbatim. An encrypted file with
 * its key arrives both ways: what is stored is the verbatim ciphertext, and of the events, which
 * carry plaintext, only offsets and keyed digests are kept.
 *
 * One thread uses a builder at a time. After a failure only record_builder_free is allowed. */
#ifndef CHECKPOINT_RECORD_RECORD_BUILDER_H
#define CHECKPOINT_RECORD_RECORD_BUILDER_H

#include "checkpoint/record/file_record.h"
#include "formats/parser.h"
#include "storage/blobs/writer.h"

struct record_builder;

/* `path` is for warnings, and is copied. `key` is empty unless the file is encrypted. It and the
 * writer are borrowed; several builders may share a writer. record_builder_free accepts NULL. */
int record_builder_new(struct blob_writer *writer, const char *path, struct bytes key,
                       struct record_builder **out, struct error *err);
void record_builder_free(struct record_builder *builder);

struct parser_sink record_builder_sink(struct record_builder *builder);
int record_builder_add_verbatim(struct record_builder *builder, struct bytes bytes,
                                struct error *err);
/* The file's path is put before the detail. */
int record_builder_warn(struct record_builder *builder, const char *code, const char *detail,
                        struct error *err);

/* The record of the file's durable start: bytes and no pieces. It flushes the writer. With `last`,
 * the start takes in every byte so far, and no more may follow. The caller frees *out. */
int record_builder_snapshot(struct record_builder *builder, bool last, struct file_record **out,
                            struct error *err);

/* The file ends here: submits its last blobs. The summary is zeroed if nothing parsed it. */
int record_builder_end(struct record_builder *builder, enum file_kind kind,
                       const struct parser_summary *summary, struct error *err);
/* Hands over the record, once: after the end and a flush of the writer. The caller frees *out. */
int record_builder_take(struct record_builder *builder, struct file_record **out,
                        struct error *err);
/* About how much memory the builder holds. */
size_t record_builder_weight(const struct record_builder *builder);

#endif
