#include "api/http/request_log.h"

#include <microhttpd.h>
#include <stdio.h>
#include <string.h>

#include "api/http/listener.h"
#include "api/http/router.h"
#include "base/clock.h"
#include "base/digest.h"
#include "base/log.h"

enum { LOGGED_SIZE = 512, FIELDS_MAX = 16 };

static bool is_plain_word(const char *text)
{
    size_t size = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");

    return size > 0 && size < REQUEST_ID_SIZE && !text[size];
}

void request_log_assign_id(struct http_request *req)
{
    const char *given = http_request_header(req, "X-Request-Id");
    uint64_t number = 0;
    struct error err;

    if (given && is_plain_word(given)) {
        snprintf(req->id, sizeof req->id, "%s", given);
        return;
    }
    if (random_fill(&number, sizeof number, &err) < 0)
        number = (uint64_t)req->began_us;
    hex_encode(&number, sizeof number, req->id);
}

static void describe_query(const struct http_request *req, char text[LOGGED_SIZE])
{
    size_t size = 0;

    *text = '\0';
    for (size_t i = 0; i < req->query.count && size + 1 < LOGGED_SIZE; i++) {
        const struct http_pair *pair = &req->query.items[i];

        if (router_lists_parameter(req->route, pair->name))
            snprintf(text + size, LOGGED_SIZE - size, "%s%s=%s", size ? "&" : "", pair->name,
                     pair->value);
        size += strlen(text + size);
    }
}

static void describe_client(const struct http_request *req, char text[ADDRESS_TEXT_SIZE])
{
    address_text(MHD_get_connection_info(req->mhd, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr,
                 text);
}

static enum log_level level_of(const struct error *failure)
{
    if (failure->kind == ERROR_IO || failure->kind == ERROR_DAMAGED ||
        failure->kind == ERROR_NO_MEMORY)
        return LOG_ERROR;
    return failure->kind == ERROR_UNAVAILABLE || failure->kind == ERROR_NO_SPACE ? LOG_WARN
                                                                                 : LOG_INFO;
}

void request_log_write(const struct http_request *req, bool complete)
{
    enum log_level level = level_of(&req->failure);
    char path[LOGGED_SIZE], query[LOGGED_SIZE], client[ADDRESS_TEXT_SIZE];
    struct log_field fields[FIELDS_MAX];
    struct log_field *field = fields;

    snprintf(path, sizeof path, "%.*s", (int)strcspn(req->target, "?"), req->target);
    describe_query(req, query);
    describe_client(req, client);
    *field++ = (struct log_field){"id", req->id, 0};
    *field++ = (struct log_field){"client", client, 0};
    *field++ = (struct log_field){"status", NULL,
                                  req->reply.status ? req->reply.status : STATUS_CLIENT_LEFT};
    *field++ = (struct log_field){"method", req->method, 0};
    *field++ = (struct log_field){"path", path, 0};
    if (*query)
        *field++ = (struct log_field){"query", query, 0};
    *field++ = (struct log_field){"bytes_in", NULL, (int64_t)req->bytes_in};
    *field++ = (struct log_field){"bytes_out", NULL, (int64_t)req->bytes_out};
    *field++ = (struct log_field){"ms", NULL, (clock_steady_us() - req->began_us) / 1000};
    if (req->grant.line)
        *field++ = (struct log_field){"token_line", NULL, req->grant.line};
    if (req->failure.kind || !complete)
        *field++ = (struct log_field){
            "code", req->failure.kind ? error_code_text(req->failure.code) : "cut_off", 0};
    /* A client's own mistake is told to the client alone: its text may quote what was sent. */
    if (level != LOG_INFO)
        *field++ = (struct log_field){"detail", req->failure.message, 0};
    log_event(level, "request", fields, (size_t)(field - fields));
}
