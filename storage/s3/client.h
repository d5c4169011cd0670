/* Signed requests to one bucket, on kept connections and with retries. Threads may share a client.
 *
 * Every request may be repeated, since a key is written with one content only. A failure that
 * outlasts the retries is ERROR_UNAVAILABLE; a missing key is ERROR_NOT_FOUND. */
#ifndef STORAGE_S3_CLIENT_H
#define STORAGE_S3_CLIENT_H

#include "base/buffer.h"
#include "base/digest.h"
#include "storage/s3/config.h"

struct s3_client;

struct s3_request {
    const char *method;
    const char *key;   /* Below the prefix; NULL for the bucket itself. */
    const char *query; /* Escaped and sorted by name, as it is signed; may be NULL. */
    bool once;         /* For a probe: no retry, and little patience. */

    struct bytes body;           /* For PUT. */
    const struct digest *digest; /* Its SHA-256, which the server checks. */

    /* A successful reply goes into `text` or, up to `file_limit` bytes, into `file`. */
    struct buffer *text;
    int file;
    size_t file_limit;
    long status;    /* Set to the reply's status, or to 0. */
    bool throttled; /* Set if the store asked for fewer requests. */
    bool marked;    /* Set if a DELETE only added a delete marker. */
    int64_t length; /* Set to the reply's Content-Length, or to -1. */
    char etag[40];  /* Set to the start of the reply's ETag, without its opening quote. */
};

/* It contacts nobody. The caller ends *out with s3_client_free, which accepts NULL. */
int s3_client_new(const char *url, struct s3_client **out, struct error *err);
void s3_client_free(struct s3_client *client);
const struct s3_config *s3_client_config(const struct s3_client *client);

int s3_client_send(struct s3_client *client, struct s3_request *request, struct error *err);

#endif
