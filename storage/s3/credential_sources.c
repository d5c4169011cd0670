#include "storage/s3/credential_sources.h"

#include <ctype.h>
#include <curl/curl.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/json.h"
#include "base/mem.h"
#include "base/text.h"
#include "storage/fs.h"
#include "storage/s3/text.h"
#include "storage/s3/xml.h"

#define STS_RESULT "AssumeRoleWithWebIdentityResult/Credentials/"

enum { LARGEST_TEXT = 1 << 20, FETCH_SECONDS = 10 };

#define COPY_TEXT(array, text) snprintf(array, sizeof(array), "%s", (text) ? (text) : "")

static char *trim(char *text)
{
    size_t size = strlen(text);

    while (size > 0 && isspace((unsigned char)text[size - 1]))
        text[--size] = 0;
    return text + strspn(text, " \t\r\n");
}

/* The caller frees the text. */
static char *read_text(const char *path, struct error *err)
{
    char *text = mem_alloc(LARGEST_TEXT + 1, 1, err);
    size_t size;
    int fd = -1;

    if (text && (fs_open(AT_FDCWD, path, O_RDONLY, &fd, err) < 0 ||
                 fs_read(fd, text, LARGEST_TEXT, 0, &size, err) < 0)) {
        free(text);
        text = NULL;
    }
    fs_close(&fd);
    return text;
}

static void take_setting(char *line, struct s3_credentials *out)
{
    char *value = line + strcspn(line, "=:");

    if (!*value)
        return;
    *value = 0;
    value = trim(value + 1);
    line = trim(line);
    if (strcasecmp(line, "aws_access_key_id") == 0)
        COPY_TEXT(out->access_key, value);
    else if (strcasecmp(line, "aws_secret_access_key") == 0)
        COPY_TEXT(out->secret_key, value);
    else if (!strcasecmp(line, "aws_session_token") || !strcasecmp(line, "aws_security_token"))
        COPY_TEXT(out->session_token, value);
}

static int read_shared_file(const struct s3_source *source, struct s3_credentials *out,
                            struct error *err)
{
    char *text = read_text(source->file, err), *rest = text;
    bool inside = false;

    if (!text)
        return -1;
    while (rest) {
        char *line = trim(strsep(&rest, "\n"));

        if (*line == '[') {
            line[strcspn(line, "]")] = 0;
            inside = strcmp(line + 1, source->profile) == 0;
        } else if (inside) {
            take_setting(line, out);
        }
    }
    free(text);
    if (!*out->access_key || !*out->secret_key)
        return error_set(err, ERROR_UNAVAILABLE,
                         "%s has no aws_access_key_id and aws_secret_access_key under [%s]; "
                         "AWS_PROFILE chooses the section",
                         source->file, source->profile);
    return 0;
}

static size_t take_reply(char *data, size_t one, size_t size, void *context)
{
    struct buffer *reply = context;
    struct error ignored; /* libcurl reports the failure. */

    if (reply->size > LARGEST_TEXT || buffer_append(reply, data, one * size, &ignored) < 0)
        return 0;
    return one * size;
}

/* Posts `form` if there is one. No redirect is followed, since the request carries a token. */
static int ask(const struct s3_config *config, const char *header, const char *form,
               struct buffer *reply, long *status, struct error *err)
{
    struct curl_slist *headers = curl_slist_append(NULL, header);
    CURL *handle = curl_easy_init();
    CURLcode outcome = CURLE_OUT_OF_MEMORY;

    if (handle && headers) {
        curl_easy_setopt(handle, CURLOPT_URL, config->source.url);
        curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
        if (form)
            curl_easy_setopt(handle, CURLOPT_POSTFIELDS, form);
        if (config->ca_bundle)
            curl_easy_setopt(handle, CURLOPT_CAINFO, config->ca_bundle);
        /* Such an endpoint is on this host, and a proxy would read the credentials. */
        if (config->source.kind == S3_SOURCE_CONTAINER &&
            text_starts_with(config->source.url, "http://"))
            curl_easy_setopt(handle, CURLOPT_NOPROXY, "*");
        curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
        curl_easy_setopt(handle, CURLOPT_TIMEOUT, (long)FETCH_SECONDS);
        curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, take_reply);
        curl_easy_setopt(handle, CURLOPT_WRITEDATA, reply);
        outcome = curl_easy_perform(handle);
        curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, status);
    }
    curl_easy_cleanup(handle);
    curl_slist_free_all(headers);
    if (outcome != CURLE_OK)
        return error_set(err, ERROR_UNAVAILABLE, "the endpoint does not answer: %s",
                         curl_easy_strerror(outcome));
    return 0;
}

static int take_expiry(const char *text, struct s3_credentials *out, struct error *err)
{
    if (text && *text && !s3_parse_time(text, &out->expires_at))
        return error_set(err, ERROR_UNAVAILABLE, "the reply's Expiration is no time");
    return 0;
}

static int read_sts_reply(struct bytes reply, long status, const char *token,
                          struct s3_credentials *out, struct error *err)
{
    char expiry[64], code[64], message[512];
    const struct xml_field fields[] = {
        XML_FIELD(STS_RESULT "AccessKeyId", out->access_key),
        XML_FIELD(STS_RESULT "SecretAccessKey", out->secret_key),
        XML_FIELD(STS_RESULT "SessionToken", out->session_token),
        XML_FIELD(STS_RESULT "Expiration", expiry),
        XML_FIELD("Error/Code", code),
        XML_FIELD("Error/Message", message),
        {0},
    };
    int rc = xml_read(reply, fields, err);
    char token_start[17];

    if (status == 200)
        return rc < 0 ? -1 : take_expiry(expiry, out, err);
    /* A message about a bad parameter may quote it. */
    COPY_TEXT(token_start, token);
    return error_set(err, ERROR_UNAVAILABLE, "STS answered %ld %s: %s", status, code,
                     strstr(message, token_start) ? "the token was refused" : message);
}

static int assume_role(const struct s3_config *config, struct s3_credentials *out,
                       struct error *err)
{
    const struct s3_source *source = &config->source;
    char *token = read_text(source->file, err);
    struct buffer form = {0}, reply = {0};
    long status = 0;
    int rc = -1;

    if (token &&
        buffer_append_text(&form, "Action=AssumeRoleWithWebIdentity&Version=2011-06-15", err) ==
            0 &&
        s3_add_parameter(&form, "RoleArn", source->role, err) == 0 &&
        s3_add_parameter(&form, "RoleSessionName", source->session_name, err) == 0 &&
        s3_add_parameter(&form, "WebIdentityToken", trim(token), err) == 0 &&
        ask(config, "Accept: text/xml", buffer_text(&form), &reply, &status, err) == 0)
        rc = read_sts_reply((struct bytes){reply.data, reply.size}, status, trim(token), out, err);
    buffer_release(&form);
    buffer_release(&reply);
    free(token);
    return rc;
}

static const char *member(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

static int read_container_reply(struct bytes reply, long status, struct s3_credentials *out,
                                struct error *err)
{
    json_error_t unshown; /* It quotes the text. */
    json_t *object = NULL;
    int rc;

    if (status != 200)
        return error_set(err, ERROR_UNAVAILABLE, "the endpoint answered %ld", status);
    if (json_load(reply, 0, &object, &unshown, err) < 0)
        return -1;
    COPY_TEXT(out->access_key, member(object, "AccessKeyId"));
    COPY_TEXT(out->secret_key, member(object, "SecretAccessKey"));
    COPY_TEXT(out->session_token, member(object, "Token"));
    rc = take_expiry(member(object, "Expiration"), out, err);
    json_decref(object);
    return rc;
}

static int ask_container(const struct s3_config *config, struct s3_credentials *out,
                         struct error *err)
{
    const struct s3_source *source = &config->source;
    char *token = source->file ? read_text(source->file, err) : mem_strdup(source->token, err);
    /* libcurl leaves out a header that has no value. */
    char *header = token ? mem_format(err, "Authorization: %s", trim(token)) : NULL;
    struct buffer reply = {0};
    long status = 0;
    int rc = -1;

    if (header && strpbrk(header, "\r\n"))
        (void)error_set(err, ERROR_UNAVAILABLE, "the authorization token holds a line break");
    else if (header && ask(config, header, NULL, &reply, &status, err) == 0)
        rc = read_container_reply((struct bytes){reply.data, reply.size}, status, out, err);
    buffer_release(&reply);
    free(header);
    free(token);
    return rc;
}

/* A text that fills its room may have been cut. */
static bool fits_a_header(const char *text, size_t room)
{
    return strlen(text) < room - 1 && !strpbrk(text, "\r\n");
}

static int check(const struct s3_credentials *credentials, struct error *err)
{
    if (!*credentials->access_key || !*credentials->secret_key)
        return error_set(err, ERROR_UNAVAILABLE, "the reply holds no credentials");
    if (!fits_a_header(credentials->access_key, sizeof credentials->access_key) ||
        !fits_a_header(credentials->secret_key, sizeof credentials->secret_key) ||
        !fits_a_header(credentials->session_token, sizeof credentials->session_token))
        return error_set(err, ERROR_UNAVAILABLE, "a key or token is too long or has a line break");
    return 0;
}

int s3_credentials_fetch(const struct s3_config *config, struct s3_credentials *out,
                         struct error *err)
{
    const struct s3_source *source = &config->source;
    int rc = 0;

    memset(out, 0, sizeof *out);
    switch (source->kind) {
    case S3_SOURCE_VARIABLES:
        COPY_TEXT(out->access_key, source->access_key);
        COPY_TEXT(out->secret_key, source->secret_key);
        COPY_TEXT(out->session_token, source->token);
        break;
    case S3_SOURCE_WEB_IDENTITY:
        rc = assume_role(config, out, err);
        break;
    case S3_SOURCE_SHARED_FILE:
        rc = read_shared_file(source, out, err);
        break;
    case S3_SOURCE_CONTAINER:
        rc = ask_container(config, out, err);
        break;
    }
    if (rc == 0 && check(out, err) == 0)
        return 0;
    /* A missing file must not pass for a missing object. */
    error_recode(err, CODE_BLOBS_UNAVAILABLE);
    return error_wrap(err, "getting credentials through %s", source->variable);
}
