#include "storage/s3/client.h"

#include <curl/curl.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/mem.h"
#include "base/metrics.h"
#include "base/text.h"
#include "storage/blobs/guard.h"
#include "storage/fs.h"
#include "storage/s3/credentials.h"
#include "storage/s3/signature.h"
#include "storage/s3/text.h"
#include "storage/s3/xml.h"

enum {
    TRIES = 6,
    THROTTLED_TRIES = 10,
    FIRST_PAUSE_MS = 50,
    LONGEST_PAUSE_MS = 5000,
    CONNECT_SECONDS = 5,
    SILENCE_SECONDS = 30,
    PROBE_SECONDS = 2,
    IDLE_CHANNELS = 64,
    TRANSFER_BUFFER = 512 << 10,
    FILE_WRITE = 1 << 20,
    LARGEST_TEXT = 16 << 20,
};

/* What a failed try calls for. */
enum s3_remedy {
    REMEDY_NONE,
    REMEDY_PAUSE,
    REMEDY_CREDENTIALS,
    REMEDY_MD5,
};

/* What is kept from one request to the next. */
struct s3_channel {
    CURL *handle;            /* It keeps its connection. */
    struct buffer unwritten; /* The last bytes received for a file. */
};

struct s3_client {
    struct arena arena;
    struct s3_config config;
    struct s3_credential_cache *credentials;
    /* Set once the bucket has asked for Content-MD5, as one with Object Lock does. Others are
     * spared its cost. Not every store takes x-amz-checksum-sha256 in its place. */
    atomic_bool wants_md5;
    /* Set when retries ran out, until a request works: meanwhile each is tried once, so that the
     * blobs of a queue do not wait one after another. */
    atomic_bool away;
    pthread_mutex_t lock;
    struct s3_channel idle[IDLE_CHANNELS];
    size_t idle_count;
};

struct exchange {
    struct s3_request *request;
    struct s3_channel channel;
    char md5[32]; /* In base64; empty if none is sent. */
    size_t sent, received;
    struct buffer refusal;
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
    if (s3_config_read(url, &client->arena, &client->config, err) < 0 ||
        s3_credential_cache_new(&client->config, &client->credentials, err) < 0) {
        s3_client_free(client);
        return -1;
    }
    *out = client;
    return 0;
}

static void close_channel(struct s3_channel *channel)
{
    curl_easy_cleanup(channel->handle);
    buffer_release(&channel->unwritten);
}

void s3_client_free(struct s3_client *client)
{
    if (!client)
        return;
    for (size_t i = 0; i < client->idle_count; i++)
        close_channel(&client->idle[i]);
    s3_credential_cache_free(client->credentials);
    curl_global_cleanup();
    pthread_mutex_destroy(&client->lock);
    arena_release(&client->arena);
    free(client);
}

const struct s3_config *s3_client_config(const struct s3_client *client)
{
    return &client->config;
}

/* Its handle is NULL if memory ran out. */
static struct s3_channel borrow_channel(struct s3_client *client)
{
    struct s3_channel channel = {0};

    pthread_mutex_lock(&client->lock);
    if (client->idle_count > 0)
        channel = client->idle[--client->idle_count];
    pthread_mutex_unlock(&client->lock);
    if (!channel.handle)
        channel.handle = curl_easy_init();
    return channel;
}

static void return_channel(struct s3_client *client, struct s3_channel channel)
{
    bool kept;

    curl_easy_reset(channel.handle);
    buffer_clear(&channel.unwritten);
    pthread_mutex_lock(&client->lock);
    kept = client->idle_count < IDLE_CHANNELS;
    if (kept)
        client->idle[client->idle_count++] = channel;
    pthread_mutex_unlock(&client->lock);
    if (!kept)
        close_channel(&channel);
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
    struct buffer *bytes = &exchange->channel.unwritten;
    int rc = fs_write(exchange->request->file, bytes->data, bytes->size, end - bytes->size,
                      exchange->err);

    buffer_clear(bytes);
    return rc;
}

/* libcurl hands over 16 KiB at a time. Large, aligned writes let the kernel cache the file in
 * large pages, which are cheaper both to fill and to map. */
static int keep_for_file(struct exchange *exchange, const char *data, size_t size)
{
    struct buffer *bytes = &exchange->channel.unwritten;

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

    curl_easy_getinfo(exchange->channel.handle, CURLINFO_RESPONSE_CODE, &status);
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

static int compute_md5(void *context, struct error *err)
{
    struct exchange *exchange = context;
    struct bytes body = exchange->request->body;
    unsigned char sum[EVP_MAX_MD_SIZE];
    unsigned size = 0;

    if (!EVP_Digest(body.data, body.size, sum, &size, EVP_md5(), NULL))
        return error_set(err, ERROR_IO, "the bucket asks for Content-MD5, but OpenSSL has no MD5");
    EVP_EncodeBlock((unsigned char *)exchange->md5, sum, (int)size);
    return 0;
}

static int build_headers(const struct s3_client *client, struct exchange *exchange, const char *url,
                         const struct s3_credentials *credentials, struct curl_slist **headers,
                         struct error *err)
{
    const struct s3_request *request = exchange->request;
    struct s3_signed to_sign = {
        .method = request->method,
        .url = url,
        .region = client->config.region,
        .body = request->digest ? *request->digest : digest_of("", 0),
        .content_md5 = exchange->md5,
        .time = time(NULL),
    };
    struct buffer lines = {0};
    int rc;

    if (request->digest && client->wants_md5 && blob_guard(compute_md5, exchange, err) < 0)
        return -1;
    rc = s3_sign(&to_sign, credentials, &lines, err);
    for (char *rest = (char *)lines.data; rc == 0 && rest && *rest;) {
        struct curl_slist *longer = curl_slist_append(*headers, strsep(&rest, "\n"));

        if (longer)
            *headers = longer;
        else
            rc = error_no_memory(err);
    }
    buffer_release(&lines);
    return rc;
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
    CURL *handle = exchange->channel.handle;

    curl_easy_setopt(handle, CURLOPT_URL, url);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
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

/* Empty if the reply has none. */
static const char *reply_header(const struct exchange *exchange, const char *name)
{
    struct curl_header *header = NULL;

    if (curl_easy_header(exchange->channel.handle, name, 0, CURLH_HEADER, -1, &header) != CURLHE_OK)
        return "";
    return header->value;
}

/* The reply to HEAD has no body, and so no code. */
static bool blames_credentials(const struct s3_request *request, const char *code)
{
    static const char *const CODES[] = {
        "ExpiredToken",       "TokenRefreshRequired", "InvalidToken",         "InvalidTokenId",
        "InvalidAccessKeyId", "SecurityTokenExpired", "SignatureDoesNotMatch"};

    for (size_t i = 0; i < COUNT_OF(CODES); i++) {
        if (strcmp(code, CODES[i]) == 0)
            return true;
    }
    return !strcmp(request->method, "HEAD") && (request->status == 400 || request->status == 403);
}

static enum s3_remedy choose_remedy(const struct s3_client *client, const struct exchange *exchange,
                                    const char *code, const char *message)
{
    const struct s3_request *request = exchange->request;
    long status = request->status;

    if ((status >= 500 && status != 501) || status == 408 || request->throttled ||
        !strcmp(code, "RequestTimeout") || !strcmp(code, "XAmzContentSHA256Mismatch") ||
        !strcmp(code, "BadDigest"))
        return REMEDY_PAUSE;
    if (client->config.source.kind != S3_SOURCE_VARIABLES && blames_credentials(request, code))
        return REMEDY_CREDENTIALS;
    if (request->digest && !*exchange->md5 && strcasestr(message, "Content-MD5"))
        return REMEDY_MD5;
    return REMEDY_NONE;
}

static int judge_refusal(const struct s3_client *client, struct exchange *exchange,
                         enum s3_remedy *remedy, struct error *err)
{
    const struct s3_config *config = &client->config;
    const char *region = reply_header(exchange, "x-amz-bucket-region"), *advice = "";
    struct s3_request *request = exchange->request;
    char code[64], message[256];
    const struct xml_field fields[] = {XML_FIELD("Code", code), XML_FIELD("Message", message), {0}};
    long status = request->status;

    /* A proxy's refusal need not be XML. */
    if (xml_read((struct bytes){exchange->refusal.data, exchange->refusal.size}, fields, err) < 0 &&
        err->kind == ERROR_NO_MEMORY)
        return -1;
    /* A 404 could come from a proxy, so it means a missing object only with the code NoSuchKey, or
     * for HEAD, whose reply has no body. To a PUT, it is how Huawei OBS refuses path style. */
    if (status == 404 && request->key && !request->digest &&
        (!strcmp(code, "NoSuchKey") || !strcmp(request->method, "HEAD")))
        return error_set(err, ERROR_NOT_FOUND, "its object is missing");
    if (status == 507)
        return error_set(err, ERROR_NO_SPACE, "the object store of %s is full: %s",
                         config->location, message);
    request->throttled = status == 429 || text_starts_with(code, "SlowDown");
    *remedy = choose_remedy(client, exchange, code, message);
    if ((status == 301 || status == 307 || status == 400) && *region &&
        strcmp(region, config->region) != 0)
        advice = "; the bucket is in another region, so set AWS_REGION=";
    else {
        region = "";
        if (config->path_style &&
            (!strcmp(code, "NoSuchKey") || !strcmp(code, "SecondLevelDomainForbidden") ||
             !strcmp(code, "VirtualHostDomainRequired")))
            advice =
                "; the store may need a host per bucket, so add ?addressing=virtual to --blobs";
        else if (*remedy != REMEDY_PAUSE)
            advice = "; check --blobs and the AWS_* variables";
    }
    return error_set_code(err, CODE_BLOBS_UNAVAILABLE,
                          "the object store of %s answered %ld %s: %s%s%s", config->location,
                          status, code, message, advice, region);
}

static int judge(const struct s3_client *client, struct exchange *exchange, CURLcode outcome,
                 enum s3_remedy *remedy, struct error *err)
{
    struct s3_request *request = exchange->request;

    if (exchange->failed)
        return -1;
    if (outcome != CURLE_OK) {
        *remedy = REMEDY_PAUSE;
        return error_set_code(err, CODE_BLOBS_UNAVAILABLE,
                              "the object store of %s does not answer: %s", client->config.location,
                              curl_easy_strerror(outcome));
    }
    curl_easy_getinfo(exchange->channel.handle, CURLINFO_RESPONSE_CODE, &request->status);
    if (request->status == 200 || request->status == 204)
        return 0;
    return judge_refusal(client, exchange, remedy, err);
}

static void note_headers(const struct exchange *exchange)
{
    struct s3_request *request = exchange->request;
    const char *etag = reply_header(exchange, "ETag");
    curl_off_t length = -1;

    snprintf(request->etag, sizeof request->etag, "%s", etag + (*etag == '"'));
    request->marked = strcmp(reply_header(exchange, "x-amz-delete-marker"), "true") == 0;
    curl_easy_getinfo(exchange->channel.handle, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    request->length = length;
}

/* Each try is signed anew, since the time and the credentials move on. */
static int try_once(struct s3_client *client, struct s3_request *request, const char *url,
                    enum s3_remedy *remedy, struct error *err)
{
    struct exchange exchange = {.request = request, .err = err};
    struct s3_credentials credentials;
    struct curl_slist *headers = NULL;
    int rc;

    request->status = 0;
    request->throttled = false;
    *remedy = REMEDY_PAUSE;
    if (s3_credential_cache_get(client->credentials, &credentials, err) < 0)
        return -1;
    *remedy = REMEDY_NONE;
    exchange.channel = borrow_channel(client);
    if (!exchange.channel.handle)
        return error_no_memory(err);
    if (request->text)
        buffer_clear(request->text);
    rc = build_headers(client, &exchange, url, &credentials, &headers, err);
    if (rc == 0) {
        set_options(client, &exchange, url, headers);
        rc = judge(client, &exchange, curl_easy_perform(exchange.channel.handle), remedy, err);
        note_headers(&exchange);
    }
    if (rc == 0 && exchange.channel.unwritten.size > 0)
        rc = write_file(&exchange, exchange.received);
    if (*remedy == REMEDY_CREDENTIALS)
        s3_credential_cache_refuse(client->credentials, &credentials);
    if (*remedy == REMEDY_MD5)
        client->wants_md5 = true;
    metrics_add(COUNTER_REMOTE_BYTES_READ, exchange.received);
    return_channel(client, exchange.channel);
    curl_slist_free_all(headers);
    buffer_release(&exchange.refusal);
    return rc;
}

static int try_repeatedly(struct s3_client *client, struct s3_request *request, const char *url,
                          struct error *err)
{
    enum s3_remedy remedy;

    for (int tries = 1; try_once(client, request, url, &remedy, err) < 0; tries++) {
        int64_t pause = (int64_t)min_u64((uint64_t)FIRST_PAUSE_MS << (tries - 1), LONGEST_PAUSE_MS);

        if (remedy == REMEDY_NONE)
            return -1;
        /* The next try will be another request, so even a probe makes it, and at once. */
        if (remedy == REMEDY_MD5 || (remedy == REMEDY_CREDENTIALS && tries == 1))
            continue;
        if (tries >= (request->throttled ? THROTTLED_TRIES : TRIES))
            client->away = true;
        if (request->once || client->away)
            return -1;
        metrics_add(COUNTER_REMOTE_RETRIES, 1);
        /* The clock's low digits serve as jitter. */
        clock_sleep_ms(pause + clock_steady_us() % pause);
    }
    return 0;
}

int s3_client_send(struct s3_client *client, struct s3_request *request, struct error *err)
{
    struct buffer url = {0};
    int rc = build_url(&client->config, request, &url, err);

    if (rc == 0)
        rc = try_repeatedly(client, request, buffer_text(&url), err);
    if (rc == 0 || err->kind == ERROR_NOT_FOUND)
        client->away = false;
    buffer_release(&url);
    return rc;
}
