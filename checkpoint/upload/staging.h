/* A folder of files that arrive one after another, gathered in a staged version.
 *
 * The files share one blob writer and get their rows in batches, so a small file costs no sync and
 * a large one does not drain the pipeline. A path may come again only with the same bytes.
 * After a failure only staging_close is allowed. */
#ifndef CHECKPOINT_UPLOAD_STAGING_H
#define CHECKPOINT_UPLOAD_STAGING_H

#include "checkpoint/upload/upload.h"

struct staging;

/* The request is borrowed. In a dry run .ckpt and safetensors files are checked, but not stored.
 * staging_close accepts NULL, and deletes the version if it is still staged. */
int staging_open(struct store *store, const struct upload_request *request, struct staging **out,
                 struct error *err);
void staging_close(struct staging *staging);

int staging_begin_file(struct staging *staging, const char *path, struct error *err);
int staging_feed(struct staging *staging, struct bytes input, struct error *err);
int staging_end_file(struct staging *staging, struct error *err);
/* Adds a file with the bytes of an earlier one. */
int staging_link(struct staging *staging, const char *path, const char *target, struct error *err);

/* Every file is whole after this, and *version can be committed. */
int staging_finish(struct staging *staging, int64_t *version, struct error *err);

#endif
