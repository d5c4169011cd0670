/* A reply that behaves as a static file does: HEAD, ETag, ranges, conditions and a file name. */
#ifndef API_HTTP_DOWNLOAD_H
#define API_HTTP_DOWNLOAD_H

#include "api/http/request.h"

struct http_download {
    struct http_stream stream;
    const char *content_type;
    const char *file_name;
    const char *etag; /* No quotes. NULL if the bytes differ on every request. */
    /* If the URL may come to mean other bytes, the id that the client should use; else NULL. */
    const char *pinned_id;
    bool secret; /* No cache may keep it. */
};

/* See conditions_resume_blindly. */
bool http_request_resumes_blindly(const struct http_request *req);

/* Takes over the stream, even on failure, and copies the strings. */
int http_reply_download(struct http_request *req, const struct http_download *download,
                        struct error *err);
/* Gives the ETag, without its quotes, of a reply that has been built. For a GET it also judges the
 * precondition, so the reply may become 304, or fail. A write has judged its own by then. */
int http_reply_etag(struct http_request *req, const char *etag, struct error *err);

#endif
