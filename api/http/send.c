#include "api/http/send.h"

#include <microhttpd.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "api/http/connections.h"
#include "api/http/server.h"
#include "api/http/turn.h"
#include "base/checked.h"
#include "base/digest.h"

enum {
    /* A smaller block costs more system calls, and a larger one leaves the core's cache between
     * being filled and being sent. Each download owns one, so they shrink in a crowd. */
    BLOCK_BEST = 512 << 10,
    BLOCK_MIN = 64 << 10,
    BLOCKS_SHARED = 32 << 20, /* Divided among the requests, it caps the size of a new block. */
    /* What a download that is about to wait reads ahead, to trickle from. */
    BLOCK_WAITING = 4 << 10,
};

static size_t block_size(const struct http_request *req)
{
    unsigned requests = req->server->gate.in_flight;
    size_t size = BLOCK_BEST;

    while (size > BLOCK_MIN && size * requests > BLOCKS_SHARED)
        size /= 2;
    return size;
}

/* Runs before the last bytes go out: a client that has them all finds its lease and its place
 * already free. */
static void finish_work(struct http_request *req)
{
    http_reply_close_stream(&req->reply);
    gate_yield(&req->server->gate, &req->ticket);
}

static int read_stream(const struct http_reply *reply, uint64_t position, void *out, size_t size,
                       struct error *err)
{
    return reply->stream.read(reply->stream.state, reply->stream_start + position, out, size, err);
}

/* How many of the `size` bytes at `position` may be read together. */
static size_t read_size(const struct http_reply *reply, uint64_t position, size_t size)
{
    bool holds_last = position + size == reply->stream_length;

    return reply->stream.may_fail_at_end && holds_last && size > 1 ? size - 1 : size;
}

/* Reads up to *size bytes, and says how many. */
static int read_block(struct http_request *req, uint64_t position, char *block, size_t *size,
                      struct error *err)
{
    struct buffer *first = &req->reply.owned;

    if (position > 0 && turn_wait(req, err) < 0)
        return -1;
    if (turn_is_waiting(req))
        *size = min_u64(*size, TURN_TRICKLE);
    if (position >= first->size) {
        /* Blocks start small and double, so that a reply's first bytes follow each other soon. */
        *size = min_u64(*size, max_u64(position, BLOCK_MIN));
        *size = read_size(&req->reply, position, *size);
        return read_stream(&req->reply, position, block, *size, err);
    }
    *size = min_u64(*size, first->size - position);
    memcpy(block, first->data + position, *size);
    if (position + *size == first->size)
        buffer_release(first);
    return 0;
}

/* libmicrohttpd asks for the bytes in order, and never for more than are left. */
static ssize_t fill_block(void *context, uint64_t position, char *block, size_t size)
{
    struct http_request *req = context;
    struct error err = {0};

    connection_begin_work(req->connection);
    int rc = read_block(req, position, block, &size, &err);

    if (rc < 0 || position + size == req->reply.stream_length)
        finish_work(req);
    connection_end_work(req->connection, turn_is_heavy(req));
    if (rc < 0) {
        /* The status has gone out, so a body that ends short is the only way left to say it. */
        if (!req->abandoned)
            req->failure = err;
        return MHD_CONTENT_READER_END_WITH_ERROR;
    }
    req->bytes_out += size;
    return (ssize_t)size;
}

static bool has_body(const struct http_request *req)
{
    return !http_request_is_head(req) && req->reply.status != MHD_HTTP_NOT_MODIFIED;
}

int send_read_first_block(struct http_request *req, struct error *err)
{
    struct http_reply *reply = &req->reply;
    bool is_short = reply->stream_length <= block_size(req);
    size_t start = gate_is_full(&req->server->gate, LOAD_DOWNLOAD) ? BLOCK_WAITING : BLOCK_MIN;
    size_t size = read_size(reply, 0, is_short ? reply->stream_length : start);

    if (!reply->stream.read || !has_body(req))
        return 0;
    if (buffer_reserve(&reply->owned, size, err) < 0 ||
        (size > 0 && read_stream(reply, 0, reply->owned.data, size, err) < 0))
        return -1;
    reply->owned.size = size;
    if (size == reply->stream_length) {
        reply->content = (struct bytes){reply->owned.data, size};
        http_reply_close_stream(reply);
    }
    return 0;
}

static struct MHD_Response *make_response(struct http_request *req)
{
    const struct http_reply *reply = &req->reply;
    bool streams = reply->stream.read != NULL;

    if (streams && has_body(req))
        return MHD_create_response_from_callback(reply->stream_length, block_size(req), fill_block,
                                                 req, NULL);
    finish_work(req);
    /* This one only states the length; it is never read. */
    if (streams)
        return MHD_create_response_from_callback(reply->stream_length, 1, fill_block, req, NULL);
    req->bytes_out = has_body(req) ? reply->content.size : 0;
    return MHD_create_response_from_buffer(reply->content.size, (void *)reply->content.data,
                                           MHD_RESPMEM_PERSISTENT);
}

/* A NULL value adds nothing. */
static bool add(struct MHD_Response *response, const char *name, const char *value)
{
    /* libmicrohttpd refuses an empty value, such as a scalar's shape; clients trim the space. */
    return !value || MHD_add_response_header(response, name, *value ? value : " ") == MHD_YES;
}

/* Content-Digest (RFC 9530) on request, for a body that is at hand before it is sent. */
static bool add_digest(const struct http_request *req, struct MHD_Response *response)
{
    const char *wanted = http_request_header(req, "Want-Content-Digest");
    struct bytes content = req->reply.content;
    unsigned char digits[2 * DIGEST_SIZE];
    char value[sizeof digits + sizeof "sha-256=::"];

    if (!wanted || !strstr(wanted, "sha-256") || !has_body(req) || content.size == 0)
        return true;
    EVP_EncodeBlock(digits, digest_of(content.data, content.size).bytes, DIGEST_SIZE);
    snprintf(value, sizeof value, "sha-256=:%s:", (const char *)digits);
    return add(response, "Content-Digest", value);
}

/* huggingface_hub, which alone gets 429, tries only five more times, so it pauses for longer. */
static const char *retry_seconds(unsigned status)
{
    if (status == MHD_HTTP_TOO_MANY_REQUESTS)
        return "30";
    return status == MHD_HTTP_SERVICE_UNAVAILABLE ? "1" : NULL;
}

static bool add_headers(const struct http_request *req, struct MHD_Response *response)
{
    const struct http_reply *reply = &req->reply;
    const char *caching = "no-store";

    for (size_t i = 0; i < reply->header_count; i++) {
        if (!add(response, reply->headers[i].name, reply->headers[i].value))
            return false;
        if (!strcmp(reply->headers[i].name, "Cache-Control"))
            caching = NULL;
    }
    return add(response, "Content-Type", reply->content_type) &&
           add(response, "Cache-Control", caching) && add_digest(req, response) &&
           add(response, "X-Content-Type-Options", "nosniff") &&
           add(response, "X-Request-Id", req->id) &&
           add(response, "Retry-After", retry_seconds(reply->status)) &&
           add(response, "Connection", req->server->gate.draining ? "close" : NULL);
}

bool send_reply(struct http_request *req)
{
    struct error err = {0};

    if (!req->failure.kind && req->reply.stream.read && has_body(req) &&
        turn_begin_download(req, &err) < 0) {
        if (req->abandoned)
            return false;
        req->failure = err;
    }
    if (req->failure.kind)
        http_reply_problem(req, &req->failure);

    struct MHD_Response *response = make_response(req);

    if (!response)
        return false;
    bool queued = add_headers(req, response) &&
                  MHD_queue_response(req->mhd, req->reply.status, response) == MHD_YES;

    MHD_destroy_response(response);
    return queued;
}
