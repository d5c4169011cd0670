/* The objects under the prefix, page by page, through either version of ListObjects. */
#ifndef STORAGE_S3_LISTING_H
#define STORAGE_S3_LISTING_H

#include "storage/blobs/objects.h"
#include "storage/s3/client.h"

/* As `list` in struct object_ops. */
int s3_list(struct s3_client *client, object_fn *each, void *context, struct error *err);
/* Whether the prefix can be listed, asked once and for one key. */
int s3_list_probe(struct s3_client *client, struct error *err);

#endif
