/* Where a bucket is and how to sign for it: from s3://BUCKET/PREFIX and the AWS_* variables. */
#ifndef STORAGE_S3_CONFIG_H
#define STORAGE_S3_CONFIG_H

#include <stdbool.h>

#include "base/arena.h"

enum s3_source_kind {
    S3_SOURCE_VARIABLES,
    S3_SOURCE_WEB_IDENTITY,
    S3_SOURCE_SHARED_FILE,
    S3_SOURCE_CONTAINER,
};

/* Where credentials come from. What a kind does not use is NULL. */
struct s3_source {
    enum s3_source_kind kind;
    const char *variable; /* The one that chose this source, for messages. */
    const char *access_key, *secret_key;
    const char *token; /* The session's or the container endpoint's; empty if there is none. */
    const char *file;  /* The shared file, or the one that holds a token. */
    const char *url;   /* Of STS or of the container endpoint. */
    const char *profile, *role, *session_name;
};

struct s3_config {
    const char *location;   /* s3://BUCKET/PREFIX, in one spelling. */
    const char *bucket_url; /* Ends with a slash. */
    const char *prefix;     /* Empty, or ends with a slash. Not escaped. */
    const char *region;
    bool path_style;
    const char *ca_bundle; /* NULL if there is none. */
    struct s3_source source;
};

/* It contacts nobody. The strings live in the arena or the environment. A bad setting is
 * ERROR_BAD_REQUEST. */
int s3_config_read(const char *url, struct arena *arena, struct s3_config *out, struct error *err);

#endif
