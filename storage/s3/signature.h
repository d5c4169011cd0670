/* AWS Signature Version 4. libcurl can sign too, but its releases disagree on how to escape, and
 * 8.14 signs a query with %2B wrongly. No I/O. */
#ifndef STORAGE_S3_SIGNATURE_H
#define STORAGE_S3_SIGNATURE_H

#include "base/buffer.h"
#include "base/digest.h"
#include "storage/s3/credential_sources.h"

struct s3_signed {
    const char *method;
    const char *url; /* With a path. It is escaped by s3_escape, and its query sorted by name. */
    const char *region;
    struct digest body;
    const char *content_md5; /* Empty if none is sent. */
    time_t time;
};

/* Appends the headers to send, each as "name:value" and a newline. */
int s3_sign(const struct s3_signed *request, const struct s3_credentials *credentials,
            struct buffer *out, struct error *err);

#endif
