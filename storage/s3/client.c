#include "storage/s3/client.h"

#include <curl/curl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/mem.h"
#include "base/metrics.h"
#include "storage/blobs/reader.h"
#include "storage/fs.h"
#include "storage/s3/xml.h"

enum {
    TRIES = 6,
    FIRST_PAUSE_MS = 50,
    CONNECT_SECONDS = 5,
    SILENCE_SECONDS = 30,
    PROBE_SECONDS = 2,
    IDLE_HANDLES = 64,
    TRANSFER_BUFFER = 512 << 10,
    FILE_WRITE = 1 << 20,
    LARGEST_TEXT = 16 << 20,
};

struct s3_client {
    struct arena arena;
    struct s3_config config;
    const char *provider;
    /* Set when retries ran out, until a request works: meanwhile each is tried once, so that the
     * blobs of a queue do not wait one after another. */
    atomic_bool away;
    pthread_mutex_t lock;
    CURL *idle[IDLE_HANDLES]; /* Each keeps its connection. */
    size_t idle_count;
};

struct exchange {
    struct s3_request *request;
    CURL *handle;
    size_t sent, received;
    struct buffer refusal;
    struct buffer unwritten; /* The last bytes received for the file. */
    struct error *err;
    bool failed; /* A callback set `err`. */
};

int s3_client_new(const char *url, struct s3_client **out, struct error *err)
{
    struct s3_client *client = mem_alloc(1, sizeof *client, err);

    if (!client)
        return -1;
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
        free(client);
        return error_set(err, ERROR_IO, "libcurl could not start");
    }
    pthread_mutex_init(&client->lock, NULL);
    if (s3_config_read(url, &client->arena, &client->config, err) == 0)
        client->provider =
            arena_format(&client->arena, err, "aws:amz:%s:s3", client->config.region);
    if (!client->provider) {
        s3_client_free(client);
        return -1;
    }
    *out = client;
    return 0;
}

void s3_client_free(struct s3_client *client)
{
    if (!client)
        return;
    for (size_t i = 0; i < client->idle_count; i++)
        curl_easy_cleanup(client->idle[i]);
    curl_global_cleanup();
    pthread_mutex_destroy(&client->lock);
    arena_release(&client->arena);
    free(client);
}

const struct s3_config *s3_client_config(const struct s3_client *client)
{
    return &client->config;
}

static CURL *borrow_handle(struct s3_client *client)
{
    CURL *handle;

    pthread_mutex_lock(&client->lock);
    handle = client->idle_count ? client->idle[--client->idle_count] : NULL;
    pthread_mutex_unlock(&client->lock);
    return handle ? handle : curl_easy_init();
}

static void return_handle(struct s3_client *client, CURL *handle)
{
    bool kept;

    curl_easy_reset(handle);
    pthread_mutex_lock(&client->lock);
    kept = client->idle_count < IDLE_HANDLES;
    if (kept)
        client->idle[client->idle_count++] = handle;
    pthread_mutex_unlock(&client->lock);
    if (!kept)
        curl_easy_cleanup(handle);
}

static size_t give_body(char *out, size_t one, size_t room, void *context)
{
    struct exchange *exchange = context;
    struct bytes body = exchange->request->body;
    size_t size = min_u64(one * room, body.size - exchange->sent);

    exchange->failed = blob_guarded_copy(out, body.data + exchange->sent, size, exchange->err) < 0;
    exchange->sent += size;
    return exchange->failed ? CURL_READFUNC_ABORT : size;
}

static int rewind_body(void *context, curl_off_t offset, int origin)
{
    (void)origin;
    ((struct exchange *)context)->sent = (size_t)offset;
    return CURL_SEEKFUNC_OK;
}

static int write_file(struct exchange *exchange, uint64_t end)
{
    struct buffer *bytes = &exchange->unwritten;
    int rc = fs_write(exchange->request->file, bytes->data, bytes->size, end - bytes->size,
                      exchange->err);

    buffer_clear(bytes);
    return rc;
}

/* libcurl hands over 16 KiB at a time. Large, aligned writes let the kernel cache the file in
 * large pages, which are cheaper both to fill and to map. */
static int keep_for_file(struct exchange *exchange, const char *data, size_t size)
{
    struct buffer *bytes = &exchange->unwritten;

    if (buffer_reserve(bytes, FILE_WRITE - bytes->size, exchange->err) < 0)
        return -1;
    while (size > 0) {
        size_t part = min_u64(size, FILE_WRITE - bytes->size);

        if (buffer_append(bytes, data, part, exchange->err) < 0)
            return -1;
        data += part;
        size -= part;
        if (bytes->size == FILE_WRITE && write_file(exchange, exchange->received - size) < 0)
            return -1;
    }
    return 0;
}

static int keep_reply(struct exchange *exchange, const char *data, size_t size)
{
    const struct s3_request *request = exchange->request;
    struct buffer *text = request->text;
    long status = 0;

    curl_easy_getinfo(exchange->handle, CURLINFO_RESPONSE_CODE, &status);
    exchange->received += size;
    if (status == 200 && request->file_limit > 0) {
        if (exchange->received > request->file_limit)
            return error_set(exchange->err, ERROR_DAMAGED, "its object is too long");
        return keep_for_file(exchange, data, size);
    }
    if (exchange->received > LARGEST_TEXT)
        return error_set(exchange->err, ERROR_IO, "the object store's reply is too long");
    return buffer_append(status == 200 && text ? text : &exchange->refusal, data, size,
                         exchange->err);
}

static size_t take_reply(char *data, size_t one, size_t size, void *context)
{
    struct exchange *exchange = context;

    exchange->failed = keep_reply(exchange, data, one * size) < 0;
    return exchange->failed ? 0 : one * size;
}

static int build_url(const struct s3_config *config, const struct s3_request *request,
                     struct buffer *url, struct error *err)
{
    if (buffer_append_text(url, config->bucket_url, err) < 0)
        return -1;
    if (request->key && (s3_escape(url, config->prefix, true, err) < 0 ||
                         s3_escape(url, request->key, true, err) < 0))
        return -1;
    return request->query ? buffer_printf(url, err, "?%s", request->query) : 0;
}

static int add_header(struct curl_slist **headers, const char *name, const char *value,
                      struct error *err)
{
    char *line = mem_format(err, "%s: %s", name, value);
    struct curl_slist *longer = line ? curl_slist_append(*headers, line) : NULL;

    free(line);
    if (!longer)
        return error_no_memory(err);
    *headers = longer;
    return 0;
}

/* libcurl 7.88 signs every header given here, and takes the payload's hash from the first. It signs
 * the query as it is written, and it would also sign a header that is given empty to remove it. */
static int build_headers(const struct s3_config *config, const struct s3_request *request,
                         struct curl_slist **headers, struct error *err)
{
    struct digest of_nothing = digest_of("", 0);
    char hex[DIGEST_HEX_SIZE];

    digest_to_hex(request->digest ? request->digest : &of_nothing, hex);
    if (add_header(headers, "x-amz-content-sha256", hex, err) < 0)
        return -1;
    if (!config->session_token)
        return 0;
    return add_header(headers, "x-amz-security-token", config->session_token, err);
}

static void set_method(CURL *handle, struct exchange *exchange)
{
    const struct s3_request *request = exchange->request;

    if (strcmp(request->method, "PUT") == 0) {
        curl_easy_setopt(handle, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(handle, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->body.size);
        curl_easy_setopt(handle, CURLOPT_UPLOAD_BUFFERSIZE, (long)TRANSFER_BUFFER);
        curl_easy_setopt(handle, CURLOPT_READFUNCTION, give_body);
        curl_easy_setopt(handle, CURLOPT_READDATA, exchange);
        curl_easy_setopt(handle, CURLOPT_SEEKFUNCTION, rewind_body);
        curl_easy_setopt(handle, CURLOPT_SEEKDATA, exchange);
    } else if (strcmp(request->method, "HEAD") == 0) {
        curl_easy_setopt(handle, CURLOPT_NOBODY, 1L);
    } else {
        curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request->method);
    }
}

static void set_options(const struct s3_client *client, struct exchange *exchange, const char *url,
                        struct curl_slist *headers)
{
    CURL *handle = exchange->handle;

    curl_easy_setopt(handle, CURLOPT_URL, url);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(handle, CURLOPT_AWS_SIGV4, client->provider);
    curl_easy_setopt(handle, CURLOPT_USERNAME, client->config.access_key);
    curl_easy_setopt(handle, CURLOPT_PASSWORD, client->config.secret_key);
    if (client->config.ca_bundle)
        curl_easy_setopt(handle, CURLOPT_CAINFO, client->config.ca_bundle);
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, (long)SILENCE_SECONDS);
    curl_easy_setopt(handle, CURLOPT_TIMEOUT, exchange->request->once ? (long)PROBE_SECONDS : 0L);
    curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, (long)TRANSFER_BUFFER);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, take_reply);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, exchange);
    set_method(handle, exchange);
}

/* *passing is set if another try may go better. */
static int judge(const struct s3_client *client, struct exchange *exchange, CURLcode outcome,
                 bool *passing, struct error *err)
{
    struct bytes refusal = {exchange->refusal.data, exchange->refusal.size};
    const char *where = client->config.location;
    char code[64], message[256];
    long status = 0;

    *passing = !exchange->failed && outcome != CURLE_OK;
    if (exchange->failed)
        return -1;
    if (outcome != CURLE_OK)
        return error_set_code(err, CODE_BLOBS_UNAVAILABLE,
                              "the object store of %s does not answer: %s", where,
                              curl_easy_strerror(outcome));
    curl_easy_getinfo(exchange->handle, CURLINFO_RESPONSE_CODE, &status);
    if (status == 200 || status == 204)
        return 0;
    (void)xml_text(refusal, "Code", code, sizeof code);
    (void)xml_text(refusal, "Message", message, sizeof message);
    /* A 404 could come from a proxy, so it means a missing object only with the code NoSuchKey, or
     * for HEAD, whose reply has no body. */
    if (status == 404 && exchange->request->key &&
        (!strcmp(code, "NoSuchKey") || !strcmp(exchange->request->method, "HEAD")))
        return error_set(err, ERROR_NOT_FOUND, "its object is missing");
    if (status == 507)
        return error_set(err, ERROR_NO_SPACE, "the object store of %s is full: %s", where, message);
    *passing = status >= 500 || status == 429 || !strcmp(code, "RequestTimeout") ||
               !strcmp(code, "XAmzContentSHA256Mismatch");
    return error_set_code(err, CODE_BLOBS_UNAVAILABLE,
                          "the object store of %s answered %ld %s: %s%s", where, status, code,
                          message, *passing ? "" : "; check --blobs and the AWS_* variables");
}

static int try_once(struct s3_client *client, struct s3_request *request, const char *url,
                    struct curl_slist *headers, bool *passing, struct error *err)
{
    struct exchange exchange = {.request = request, .handle = borrow_handle(client), .err = err};
    struct curl_header *etag = NULL;
    curl_off_t length = -1;
    int rc;

    *passing = false;
    if (!exchange.handle)
        return error_no_memory(err);
    if (request->text)
        buffer_clear(request->text);
    set_options(client, &exchange, url, headers);
    rc = judge(client, &exchange, curl_easy_perform(exchange.handle), passing, err);
    if (rc == 0 && exchange.unwritten.size > 0)
        rc = write_file(&exchange, exchange.received);
    curl_easy_getinfo(exchange.handle, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    request->length = length;
    if (curl_easy_header(exchange.handle, "ETag", 0, CURLH_HEADER, -1, &etag) == CURLHE_OK)
        snprintf(request->etag, sizeof request->etag, "%s", etag->value + (*etag->value == '"'));
    metrics_add(COUNTER_REMOTE_BYTES_READ, exchange.received);
    return_handle(client, exchange.handle);
    buffer_release(&exchange.refusal);
    buffer_release(&exchange.unwritten);
    return rc;
}

static int try_repeatedly(struct s3_client *client, struct s3_request *request, const char *url,
                          struct curl_slist *headers, struct error *err)
{
    bool passing;

    for (int tries = 1; try_once(client, request, url, headers, &passing, err) < 0; tries++) {
        int64_t pause = (int64_t)FIRST_PAUSE_MS << (tries - 1);

        if (passing && tries == TRIES)
            client->away = true;
        if (!passing || request->once || client->away)
            return -1;
        metrics_add(COUNTER_REMOTE_RETRIES, 1);
        /* The clock's low digits serve as jitter. */
        clock_sleep_ms(pause + clock_steady_us() % pause);
    }
    client->away = false;
    return 0;
}

int s3_client_send(struct s3_client *client, struct s3_request *request, struct error *err)
{
    struct curl_slist *headers = NULL;
    struct buffer url = {0};
    int rc = -1;

    if (build_url(&client->config, request, &url, err) == 0 &&
        build_headers(&client->config, request, &headers, err) == 0)
        rc = try_repeatedly(client, request, buffer_text(&url), headers, err);
    curl_slist_free_all(headers);
    buffer_release(&url);
    return rc;
}
