/* The upload of a whole version, as one weights file or a tar, and its commit.
 * upload.c calls these in the order of its own functions. */
#ifndef CHECKPOINT_UPLOAD_VERSION_UPLOAD_H
#define CHECKPOINT_UPLOAD_VERSION_UPLOAD_H

#include "checkpoint/upload/upload.h"

struct version_upload;

/* The request is borrowed, and was checked. */
int version_upload_begin(struct store *store, const struct upload_request *request,
                         struct version_upload **out, struct error *err);
int version_upload_feed(struct version_upload *upload, struct bytes input, struct error *err);
int version_upload_finish(struct version_upload *upload, struct upload_result *result,
                          struct error *err);
/* Accepts NULL. */
void version_upload_close(struct version_upload *upload);

#endif
