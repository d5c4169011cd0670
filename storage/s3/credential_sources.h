/* One fetch of credentials from the source that the AWS_* variables name. No message holds a
 * secret or a token. */
#ifndef STORAGE_S3_CREDENTIAL_SOURCES_H
#define STORAGE_S3_CREDENTIAL_SOURCES_H

#include <time.h>

#include "storage/s3/config.h"

struct s3_credentials {
    char access_key[512], secret_key[512];
    char session_token[16 << 10]; /* Empty if there is none. */
    time_t expires_at;            /* 0 if the source does not say. */
};

/* A source that is away or gives no credentials is ERROR_UNAVAILABLE. A failure spoils *out. */
int s3_credentials_fetch(const struct s3_config *config, struct s3_credentials *out,
                         struct error *err);

#endif
