#include "storage/s3/config.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define BUCKET_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789.-_"

enum addressing { ADDRESSING_DEFAULT, ADDRESSING_PATH, ADDRESSING_VIRTUAL };

static const char *variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);

    return value && *value ? value : fallback;
}

int s3_escape(struct buffer *out, const char *text, bool is_path, struct error *err)
{
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        bool plain = isalnum(byte) || strchr("-._~", byte) || (is_path && byte == '/');

        if ((plain ? buffer_append(out, text, 1, err) : buffer_printf(out, err, "%%%02X", byte)) <
            0)
            return -1;
    }
    return 0;
}

static int read_addressing(const char *query, enum addressing *out, struct error *err)
{
    if (!*query)
        *out = ADDRESSING_DEFAULT;
    else if (strcmp(query, "?addressing=path") == 0)
        *out = ADDRESSING_PATH;
    else if (strcmp(query, "?addressing=virtual") == 0)
        *out = ADDRESSING_VIRTUAL;
    else
        return error_set(err, ERROR_BAD_REQUEST,
                         "--blobs takes only ?addressing=path or ?addressing=virtual");
    return 0;
}

static int read_prefix(const char *path, size_t size, struct arena *arena, const char **out,
                       struct error *err)
{
    char *slashed;

    while (size > 0 && path[size - 1] == '/')
        size--;
    slashed = arena_format(arena, err, "%.*s/", (int)size, path);
    if (!slashed)
        return -1;
    /* An HTTP library or a proxy may tidy these away, after the request was signed. */
    if (strstr(slashed, "//") || strstr(slashed, "/./") || strstr(slashed, "/../"))
        return error_set(err, ERROR_BAD_REQUEST, "the prefix in --blobs has an empty or dot part");
    *out = slashed + 1;
    return 0;
}

/* Amazon prefers a host per bucket, except that its certificate covers no dots in the name.
 * Other servers seldom have the DNS for it. */
static int locate(const char *bucket, enum addressing addressing, struct arena *arena,
                  struct s3_config *config, struct error *err)
{
    const char *endpoint = variable("AWS_ENDPOINT_URL_S3", variable("AWS_ENDPOINT_URL", NULL));
    const char *host;
    int size;

    if (addressing == ADDRESSING_DEFAULT)
        addressing = endpoint || strchr(bucket, '.') ? ADDRESSING_PATH : ADDRESSING_VIRTUAL;
    if (!endpoint)
        endpoint = arena_format(arena, err, "https://s3.%s.amazonaws.com%s", config->region,
                                text_starts_with(config->region, "cn-") ? ".cn" : "");
    if (!endpoint)
        return -1;
    if (!text_starts_with(endpoint, "http://") && !text_starts_with(endpoint, "https://"))
        return error_set(err, ERROR_BAD_REQUEST, "AWS_ENDPOINT_URL must begin with http(s)://");
    host = strstr(endpoint, "://") + 3;
    size = (int)strlen(host) - text_ends_with(host, "/");
    if (addressing == ADDRESSING_PATH)
        config->bucket_url = arena_format(arena, err, "%.*s%.*s/%s/", (int)(host - endpoint),
                                          endpoint, size, host, bucket);
    else
        config->bucket_url = arena_format(arena, err, "%.*s%s.%.*s/", (int)(host - endpoint),
                                          endpoint, bucket, size, host);
    return config->bucket_url ? 0 : -1;
}

static int read_credentials(struct s3_config *config, struct error *err)
{
    config->region = variable("AWS_REGION", variable("AWS_DEFAULT_REGION", "us-east-1"));
    config->access_key = variable("AWS_ACCESS_KEY_ID", NULL);
    config->secret_key = variable("AWS_SECRET_ACCESS_KEY", NULL);
    config->session_token = variable("AWS_SESSION_TOKEN", NULL);
    config->ca_bundle = variable("AWS_CA_BUNDLE", NULL);
    if (!config->access_key || !config->secret_key)
        return error_set(err, ERROR_BAD_REQUEST,
                         "--blobs needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    if (config->session_token && strpbrk(config->session_token, "\r\n"))
        return error_set(err, ERROR_BAD_REQUEST, "AWS_SESSION_TOKEN holds a line break");
    return 0;
}

int s3_config_read(const char *url, struct arena *arena, struct s3_config *out, struct error *err)
{
    const char *name = text_starts_with(url, "s3://") ? url + strlen("s3://") : "";
    size_t size = strspn(name, BUCKET_CHARACTERS);
    const char *path = name + size, *query = path + strcspn(path, "?");
    struct s3_config config = {0};
    enum addressing addressing;
    const char *bucket;

    if (size == 0 || (path != query && *path != '/'))
        return error_set(err, ERROR_BAD_REQUEST,
                         "--blobs takes s3://BUCKET/PREFIX, with the bucket's name in lower case");
    bucket = arena_copy(arena, name, size, err);
    if (!bucket || read_addressing(query, &addressing, err) < 0 ||
        read_prefix(path, (size_t)(query - path), arena, &config.prefix, err) < 0 ||
        read_credentials(&config, err) < 0 || locate(bucket, addressing, arena, &config, err) < 0)
        return -1;
    config.location = arena_format(arena, err, "s3://%s/%s", bucket, config.prefix);
    if (!config.location)
        return -1;
    *out = config;
    return 0;
}
