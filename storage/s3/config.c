#include "storage/s3/config.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/text.h"

#define BUCKET_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789.-_"

enum addressing { ADDRESSING_DEFAULT, ADDRESSING_PATH, ADDRESSING_VIRTUAL };

static const char *variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);

    return value && *value ? value : fallback;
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

/* The service's own variable, then AWS_ENDPOINT_URL. NULL if neither is set. */
static const char *given_endpoint(const char *name)
{
    return variable(name, variable("AWS_ENDPOINT_URL", NULL));
}

static const char *amazon_endpoint(const char *service, const char *region, struct arena *arena,
                                   struct error *err)
{
    return arena_format(arena, err, "https://%s.%s.amazonaws.com%s", service, region,
                        text_starts_with(region, "cn-") ? ".cn" : "");
}

/* Returns the host as libcurl will understand it. `name` is the variable that gave the URL. */
static const char *host_of(const char *url, const char *name, struct arena *arena,
                           struct error *err)
{
    CURLU *parsed = curl_url();
    const char *copy = NULL;
    char *host = NULL;

    if (!parsed)
        (void)error_no_memory(err);
    else if ((!text_starts_with(url, "http://") && !text_starts_with(url, "https://")) ||
             curl_url_set(parsed, CURLUPART_URL, url, 0) != CURLUE_OK ||
             curl_url_get(parsed, CURLUPART_HOST, &host, 0) != CURLUE_OK)
        (void)error_set(err, ERROR_BAD_REQUEST, "%s must begin with http(s):// and a host", name);
    else
        copy = arena_copy(arena, host, strlen(host), err);
    curl_free(host);
    curl_url_cleanup(parsed);
    return copy;
}

/* Huawei's OBS and Alibaba's OSS. */
static bool refuses_path_style(const char *host)
{
    return text_ends_with_nocase(host, ".myhuaweicloud.com") ||
           text_ends_with_nocase(host, ".myhuaweicloud.eu") ||
           text_ends_with_nocase(host, ".aliyuncs.com");
}

/* Amazon prefers a host per bucket, except that its certificate covers no dots in the name.
 * Other servers seldom have the DNS for it. */
static int locate(const char *bucket, enum addressing addressing, struct arena *arena,
                  struct s3_config *config, struct error *err)
{
    const char *given = given_endpoint("AWS_ENDPOINT_URL_S3");
    const char *endpoint = given ? given : amazon_endpoint("s3", config->region, arena, err);
    const char *host = endpoint ? host_of(endpoint, "AWS_ENDPOINT_URL", arena, err) : NULL;
    const char *rest;
    int size;

    if (!host)
        return -1;
    if (addressing == ADDRESSING_DEFAULT)
        config->path_style = given ? !refuses_path_style(host) : strchr(bucket, '.') != NULL;
    else
        config->path_style = addressing == ADDRESSING_PATH;
    rest = strstr(endpoint, "://") + 3;
    size = (int)strlen(rest) - text_ends_with(rest, "/");
    if (config->path_style)
        config->bucket_url = arena_format(arena, err, "%.*s%.*s/%s/", (int)(rest - endpoint),
                                          endpoint, size, rest, bucket);
    else
        config->bucket_url = arena_format(arena, err, "%.*s%s.%.*s/", (int)(rest - endpoint),
                                          endpoint, bucket, size, rest);
    return config->bucket_url ? 0 : -1;
}

static int read_variables(struct s3_source *source, struct error *err)
{
    source->access_key = variable("AWS_ACCESS_KEY_ID", NULL);
    source->secret_key = variable("AWS_SECRET_ACCESS_KEY", NULL);
    source->token = variable("AWS_SESSION_TOKEN", "");
    if (!source->secret_key)
        return error_set(err, ERROR_BAD_REQUEST, "AWS_ACCESS_KEY_ID needs AWS_SECRET_ACCESS_KEY");
    if (strpbrk(source->token, "\r\n"))
        return error_set(err, ERROR_BAD_REQUEST, "AWS_SESSION_TOKEN holds a line break");
    return 0;
}

static int read_web_identity(const char *region, struct arena *arena, struct s3_source *source,
                             struct error *err)
{
    const char *given = given_endpoint("AWS_ENDPOINT_URL_STS");

    source->file = variable(source->variable, NULL);
    source->role = variable("AWS_ROLE_ARN", NULL);
    source->session_name = variable("AWS_ROLE_SESSION_NAME", "ckptd");
    if (!source->role)
        return error_set(err, ERROR_BAD_REQUEST, "%s needs AWS_ROLE_ARN", source->variable);
    source->url = given ? given : amazon_endpoint("sts", region, arena, err);
    return source->url && host_of(source->url, "AWS_ENDPOINT_URL_STS", arena, err) ? 0 : -1;
}

/* Loopback, and the agents of ECS and EKS: the hosts that Amazon's SDKs trust without TLS. */
static bool is_on_this_host(const char *host)
{
    static const char *const NAMES[] = {"localhost", "[::1]", "169.254.170.2", "169.254.170.23",
                                        "[fd00:ec2::23]"};
    uint8_t address[4];

    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        if (strcmp(host, NAMES[i]) == 0)
            return true;
    }
    return inet_pton(AF_INET, host, address) == 1 && address[0] == 127;
}

static int read_container(struct arena *arena, struct s3_source *source, struct error *err)
{
    const char *host;

    source->url = variable(source->variable, "");
    source->file = variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", NULL);
    source->token = variable("AWS_CONTAINER_AUTHORIZATION_TOKEN", "");
    host = host_of(source->url, source->variable, arena, err);
    if (!host)
        return -1;
    if (text_starts_with(source->url, "http://") && !is_on_this_host(host))
        return error_set(err, ERROR_BAD_REQUEST,
                         "%s would bring credentials from %s unencrypted; use https://",
                         source->variable, host);
    return 0;
}

static bool choose(enum s3_source_kind kind, const char *name, struct s3_source *source)
{
    *source = (struct s3_source){.kind = kind, .variable = name};
    return variable(name, NULL) != NULL;
}

/* The order is that of Amazon's SDKs. Unlike them, it tries nothing that no variable names. */
static int read_source(const char *region, struct arena *arena, struct s3_source *source,
                       struct error *err)
{
    if (choose(S3_SOURCE_VARIABLES, "AWS_ACCESS_KEY_ID", source))
        return read_variables(source, err);
    if (choose(S3_SOURCE_WEB_IDENTITY, "AWS_WEB_IDENTITY_TOKEN_FILE", source))
        return read_web_identity(region, arena, source, err);
    if (choose(S3_SOURCE_SHARED_FILE, "AWS_SHARED_CREDENTIALS_FILE", source)) {
        source->file = variable(source->variable, NULL);
        source->profile = variable("AWS_PROFILE", "default");
        return 0;
    }
    if (choose(S3_SOURCE_CONTAINER, "AWS_CONTAINER_CREDENTIALS_FULL_URI", source))
        return read_container(arena, source, err);
    return error_set(err, ERROR_BAD_REQUEST,
                     "--blobs needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                     "AWS_WEB_IDENTITY_TOKEN_FILE, AWS_SHARED_CREDENTIALS_FILE or "
                     "AWS_CONTAINER_CREDENTIALS_FULL_URI");
}

int s3_config_read(const char *url, struct arena *arena, struct s3_config *out, struct error *err)
{
    const char *name = text_starts_with(url, "s3://") ? url + strlen("s3://") : "";
    size_t size = strspn(name, BUCKET_CHARACTERS);
    const char *path = name + size, *query = path + strcspn(path, "?");
    struct s3_config config = {
        .region = variable("AWS_REGION", variable("AWS_DEFAULT_REGION", "us-east-1")),
        .ca_bundle = variable("AWS_CA_BUNDLE", NULL),
    };
    enum addressing addressing;
    const char *bucket;

    if (size == 0 || (path != query && *path != '/'))
        return error_set(err, ERROR_BAD_REQUEST,
                         "--blobs takes s3://BUCKET/PREFIX, with the bucket's name in lower case");
    bucket = arena_copy(arena, name, size, err);
    if (!bucket || read_addressing(query, &addressing, err) < 0 ||
        read_prefix(path, (size_t)(query - path), arena, &config.prefix, err) < 0 ||
        read_source(config.region, arena, &config.source, err) < 0 ||
        locate(bucket, addressing, arena, &config, err) < 0)
        return -1;
    config.location = arena_format(arena, err, "s3://%s/%s", bucket, config.prefix);
    if (!config.location)
        return -1;
    *out = config;
    return 0;
}
