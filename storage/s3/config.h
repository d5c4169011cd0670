/* Where a bucket is and how to sign for it: from s3://BUCKET/PREFIX and the AWS_* variables. */
#ifndef STORAGE_S3_CONFIG_H
#define STORAGE_S3_CONFIG_H

#include <stdbool.h>

#include "base/arena.h"
#include "base/buffer.h"

struct s3_config {
    const char *location;   /* s3://BUCKET/PREFIX, in one spelling. */
    const char *bucket_url; /* Ends with a slash. */
    const char *prefix;     /* Empty, or ends with a slash. Not escaped. */
    const char *region;
    const char *access_key, *secret_key;
    const char *session_token; /* NULL if there is none, as is the next. */
    const char *ca_bundle;
};

/* The strings live in the arena or the environment. A bad setting is ERROR_BAD_REQUEST. */
int s3_config_read(const char *url, struct arena *arena, struct s3_config *out, struct error *err);

/* Appends the text escaped as signatures need it. A path keeps its slashes. */
int s3_escape(struct buffer *out, const char *text, bool is_path, struct error *err);

#endif
