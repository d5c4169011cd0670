#include "storage/s3/signature.h"

#include <openssl/hmac.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "base/text.h"

static bool hmac(const void *key, size_t size, const char *text, struct digest *out)
{
    struct digest result;

    if (!HMAC(EVP_sha256(), key, (int)size, (const uint8_t *)text, strlen(text), result.bytes,
              NULL))
        return false;
    *out = result;
    return true;
}

static bool sign_text(const char *secret_key, const char *day, const char *region, const char *text,
                      char hex[DIGEST_HEX_SIZE])
{
    char secret[sizeof "AWS4" + sizeof((struct s3_credentials *)0)->secret_key];
    struct digest key;

    snprintf(secret, sizeof secret, "AWS4%s", secret_key);
    if (!hmac(secret, strlen(secret), day, &key) || !hmac(&key, sizeof key, region, &key) ||
        !hmac(&key, sizeof key, "s3", &key) || !hmac(&key, sizeof key, "aws4_request", &key) ||
        !hmac(&key, sizeof key, text, &key))
        return false;
    digest_to_hex(&key, hex);
    return true;
}

/* The scheme's own port is left out, since a proxy on the way may drop it. */
static int host_size(const char *url, const char *host)
{
    const char *port = text_starts_with(url, "https:") ? ":443/" : ":80/";
    size_t size = strcspn(host, "/"), cut = strlen(port) - 1;

    return (int)(size > cut && text_starts_with(host + size - cut, port) ? size - cut : size);
}

/* In the order of their names, as the signature takes them. */
static int list_headers(const struct s3_signed *request, const char *host, const char *body,
                        const char *now, const char *token, struct buffer *out, struct error *err)
{
    if (*request->content_md5 &&
        buffer_printf(out, err, "content-md5:%s\n", request->content_md5) < 0)
        return -1;
    if (buffer_printf(out, err, "host:%.*s\nx-amz-content-sha256:%s\nx-amz-date:%s\n",
                      host_size(request->url, host), host, body, now) < 0)
        return -1;
    return *token ? buffer_printf(out, err, "x-amz-security-token:%s\n", token) : 0;
}

int s3_sign(const struct s3_signed *request, const struct s3_credentials *credentials,
            struct buffer *out, struct error *err)
{
    const char *host = strstr(request->url, "://") + 3, *path = host + strcspn(host, "/");
    const char *query = path + strcspn(path, "?"), *token = credentials->session_token;
    char now[32], day[16], names[128], hex[DIGEST_HEX_SIZE], *canonical, *text;
    size_t start = out->size;
    struct digest digest;
    struct tm parts;
    bool made;

    gmtime_r(&request->time, &parts);
    strftime(now, sizeof now, "%Y%m%dT%H%M%SZ", &parts);
    strftime(day, sizeof day, "%Y%m%d", &parts);
    digest_to_hex(&request->body, hex);
    snprintf(names, sizeof names, "%shost;x-amz-content-sha256;x-amz-date%s",
             *request->content_md5 ? "content-md5;" : "", *token ? ";x-amz-security-token" : "");
    if (list_headers(request, host, hex, now, token, out, err) < 0)
        return -1;
    canonical = mem_format(err, "%s\n%.*s\n%s\n%s\n%s\n%s", request->method, (int)(query - path),
                           path, query + (*query == '?'), buffer_text(out) + start, names, hex);
    if (!canonical)
        return -1;
    digest = digest_of(canonical, strlen(canonical));
    free(canonical);
    digest_to_hex(&digest, hex);
    text = mem_format(err, "AWS4-HMAC-SHA256\n%s\n%s/%s/s3/aws4_request\n%s", now, day,
                      request->region, hex);
    made = text && sign_text(credentials->secret_key, day, request->region, text, hex);
    free(text);
    if (!made)
        return error_no_memory(err);
    return buffer_printf(out, err,
                         "Authorization:AWS4-HMAC-SHA256 Credential=%s/%s/%s/s3/aws4_request, "
                         "SignedHeaders=%s, Signature=%s\n",
                         credentials->access_key, day, request->region, names, hex);
}
