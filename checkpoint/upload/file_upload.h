/* The upload of one file into an open version, which can be cut off and continued.
 * upload.c calls these in the order of its own functions. */
#ifndef CHECKPOINT_UPLOAD_FILE_UPLOAD_H
#define CHECKPOINT_UPLOAD_FILE_UPLOAD_H

#include "checkpoint/upload/file_parser.h"
#include "checkpoint/upload/upload.h"

struct file_upload;

/* The request is borrowed, and was checked.
 * The observer gets the stored bytes that come before the body. */
int file_upload_begin(struct store *store, const struct upload_request *request,
                      struct replay_observer observer, struct file_upload **out,
                      struct upload_result *result, struct error *err);
int file_upload_feed(struct file_upload *upload, struct bytes input, struct error *err);
int file_upload_finish(struct file_upload *upload, struct upload_result *result, struct error *err);
/* `failure` is the kind of error that ended it, or ERROR_NONE. Accepts NULL. */
void file_upload_close(struct file_upload *upload, enum error_kind failure);

#endif
