/* Turns a body that is a delta back into the file's bytes, which go on as any upload's do. */
#ifndef CHECKPOINT_UPLOAD_DELTA_DECODER_H
#define CHECKPOINT_UPLOAD_DELTA_DECODER_H

#include "checkpoint/upload/upload.h"

struct delta_decoder;

/* Gets the next bytes of the file, which are never empty. */
typedef int delta_output(void *context, struct bytes bytes, struct error *err);

/* Opens the request's base, if it has one, and fails as delta_base_open does. The request is
 * borrowed. The caller ends *out with delta_decoder_free, which accepts NULL. */
int delta_decoder_new(struct store *store, const struct upload_request *request,
                      delta_output *output, void *context, struct delta_decoder **out,
                      struct error *err);
void delta_decoder_free(struct delta_decoder *decoder);

/* Adds stored bytes that come before the delta's own to the checksum of the whole file. */
void delta_decoder_add_start(struct delta_decoder *decoder, struct bytes bytes);
/* After a failure only delta_decoder_free is allowed. */
int delta_decoder_feed(struct delta_decoder *decoder, struct bytes input, struct error *err);
/* CODE_DIGEST_MISMATCH unless the whole file has the checksum that ends the delta. */
int delta_decoder_finish(struct delta_decoder *decoder, struct error *err);

#endif
