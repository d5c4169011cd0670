/* The reply that a handler builds. Nothing is sent until the handler has returned. */
#ifndef API_HTTP_REPLY_H
#define API_HTTP_REPLY_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

struct http_request;

/* Bytes that are made while they are sent. */
struct http_stream {
    void *state;
    uint64_t size;
    /* Fills the buffer with exactly those bytes. Each call starts where the last one ended. */
    int (*read)(void *state, uint64_t offset, void *buffer, size_t size, struct error *err);
    void (*close)(void *state);
    /* The last byte is read by itself, so that a failure there withholds nothing else. */
    bool may_fail_at_end;
};

struct http_header {
    const char *name;
    const char *value;
    bool lasting;
};

/* A zeroed reply is empty. Handlers use the functions below. */
struct http_reply {
    unsigned status;
    struct http_header *headers; /* In the request's arena. */
    size_t header_count, header_capacity;
    const char *content_type;
    struct bytes content; /* The body, unless there is a stream. */
    struct buffer owned;  /* What `content` points into, or a stream's first bytes. */
    struct http_stream stream;
    uint64_t stream_start, stream_length;
    json_t *problem_members;
};

/* Adds a header that describes the body, so a problem body goes without it. `name` is a literal. */
int http_reply_header(struct http_request *req, const char *name, const char *value,
                      struct error *err);
/* Adds a header that is sent even if the handler then fails. */
int http_reply_lasting_header(struct http_request *req, const char *name, const char *value,
                              struct error *err);

/* Returns 0, so that a handler can end with it. */
int http_reply_empty(struct http_request *req, unsigned status);
/* 200 with a type and bytes that last as long as the request. */
int http_reply_static(struct http_request *req, const char *content_type, const void *data,
                      size_t size, struct error *err);
/* 200. Takes over the buffer, even on failure, and leaves it empty. */
int http_reply_buffer(struct http_request *req, const char *content_type, struct buffer *body,
                      struct error *err);
/* Takes over `value`, even on failure. NULL, as a failed json_pack gives, is ERROR_NO_MEMORY. */
int http_reply_json(struct http_request *req, unsigned status, json_t *value, struct error *err);

/* Adds a member to the problem body, should the handler fail. Takes over `value`. */
void http_reply_problem_member(struct http_request *req, const char *key, json_t *value);
/* Replaces whatever was built with the problem document (RFC 9457) for `problem`. */
void http_reply_problem(struct http_request *req, const struct error *problem);

void http_reply_close_stream(struct http_reply *reply);
/* Takes back all but the first headers, so that a handler can run again. */
void http_reply_rewind(struct http_reply *reply, size_t header_count);
void http_reply_release(struct http_reply *reply);

#endif
