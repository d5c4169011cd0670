#include "api/http/download.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "api/http/conditions.h"
#include "base/text.h"

/* No file system takes a longer name, and clients refuse very long headers. */
enum { FILE_NAME_MAX = 255, RANGE_TEXT_SIZE = 80 };

/* Shortens from the front, at a character's start, so that the extension stays. */
static const char *name_tail(const char *name)
{
    size_t size = strlen(name);

    if (size <= FILE_NAME_MAX)
        return name;
    name += size - FILE_NAME_MAX;
    while (((unsigned char)*name & 0xc0) == 0x80)
        name++;
    return name;
}

/* The value of Content-Disposition for a file name of any bytes. NULL on failure. */
static char *download_disposition(const char *file_name, struct arena *arena, struct error *err)
{
    const char *name = name_tail(file_name);
    char *plain = arena_strdup(arena, name, err);

    if (!plain)
        return NULL;
    for (char *at = plain; *at; at++)
        if ((unsigned char)*at < ' ' || (unsigned char)*at > '~' || strchr("\"\\/%;", *at))
            *at = '_';
    if (!strcmp(plain, name) || !text_is_utf8(name, strlen(name)))
        return arena_format(arena, err, "attachment; filename=\"%s\"", plain);

    const char *exact = target_escape(name, "", arena, err);

    return exact ? arena_format(arena, err, "attachment; filename=\"%s\"; filename*=UTF-8''%s",
                                plain, exact)
                 : NULL;
}

static int add_etag(struct http_request *req, const char *etag, struct error *err)
{
    const char *quoted = arena_format(&req->arena, err, "\"%s\"", etag);

    return quoted ? http_reply_header(req, "ETag", quoted, err) : -1;
}

static int describe(struct http_request *req, const struct http_download *download,
                    struct error *err)
{
    const char *disposition = download_disposition(download->file_name, &req->arena, err);
    const char *caching = download->secret || !download->etag ? "no-store" : "no-cache";

    req->reply.content_type = arena_strdup(&req->arena, download->content_type, err);
    if (!disposition || !req->reply.content_type ||
        http_reply_header(req, "Content-Disposition", disposition, err) < 0 ||
        http_reply_header(req, "Cache-Control", caching, err) < 0 ||
        http_reply_header(req, "Accept-Ranges", download->etag ? "bytes" : "none", err) < 0)
        return -1;
    return download->etag ? add_etag(req, download->etag, err) : 0;
}

static int reply_part(struct http_request *req, struct verdict part, uint64_t size,
                      struct error *err)
{
    char text[RANGE_TEXT_SIZE];

    snprintf(text, sizeof text, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, part.start,
             part.start + part.length - 1, size);
    return http_reply_header(req, "Content-Range", text, err) < 0 ? -1 : http_reply_empty(req, 206);
}

static int refuse_range(struct http_request *req, const char *range, uint64_t size,
                        struct error *err)
{
    char text[RANGE_TEXT_SIZE];

    snprintf(text, sizeof text, "bytes */%" PRIu64, size);
    if (http_reply_lasting_header(req, "Content-Range", text, err) < 0)
        return -1;
    return error_set_code(err, CODE_RANGE_NOT_SATISFIABLE,
                          "Range: %.80s names no byte of this file of %" PRIu64 " bytes", range,
                          size);
}

static int refuse_unpinned(struct http_request *req, const char *id, struct error *err)
{
    http_reply_problem_member(req, "id", json_string(id));
    return error_set_code(err, CODE_MOVING_NAME,
                          "a tag or 'latest' in this URL may have moved since the download began, "
                          "and the range would join two versions; use ids (this version's is %s), "
                          "or send If-Range with the first reply's ETag",
                          id);
}

static struct conditions conditions_of(const struct http_request *req)
{
    return (struct conditions){
        .range = http_request_is_head(req) ? NULL : http_request_header(req, "Range"),
        .if_range = http_request_header(req, "If-Range"),
        .if_match = req->precondition.if_match,
        .if_none_match = req->precondition.if_none_match,
    };
}

bool http_request_resumes_blindly(const struct http_request *req)
{
    const struct conditions conditions = conditions_of(req);

    return conditions_resume_blindly(&conditions);
}

int http_reply_download(struct http_request *req, const struct http_download *download,
                        struct error *err)
{
    const struct conditions conditions = conditions_of(req);
    uint64_t size = download->stream.size;
    struct verdict verdict =
        conditions_judge(&conditions, download->etag, size, download->pinned_id != NULL);

    req->reply.stream = download->stream;
    req->reply.stream_start = verdict.start;
    req->reply.stream_length = verdict.length;
    if (describe(req, download, err) < 0)
        return -1;
    switch (verdict.outcome) {
    case OUTCOME_PART:
        return reply_part(req, verdict, size, err);
    case OUTCOME_NOT_MODIFIED:
        return http_reply_empty(req, 304);
    case OUTCOME_PRECONDITION_FAILED:
        return error_set_code(err, CODE_PRECONDITION_FAILED,
                              "this URL no longer gives the bytes that If-Match names; download "
                              "it from the start, or use the earlier version's id");
    case OUTCOME_UNSATISFIABLE:
        return refuse_range(req, conditions.range, size, err);
    case OUTCOME_UNPINNED:
        return refuse_unpinned(req, download->pinned_id, err);
    case OUTCOME_WHOLE:
        break;
    }
    return http_reply_empty(req, 200);
}

int http_reply_etag(struct http_request *req, const char *etag, struct error *err)
{
    const struct conditions conditions = {.if_match = req->precondition.if_match,
                                          .if_none_match = req->precondition.if_none_match};
    enum outcome outcome = strcmp(req->route->method, "GET") == 0
                               ? conditions_judge(&conditions, etag, 0, false).outcome
                               : OUTCOME_WHOLE;

    if (outcome == OUTCOME_PRECONDITION_FAILED)
        return error_set_code(err, CODE_PRECONDITION_FAILED,
                              "If-Match does not hold, since the ETag is now \"%s\"", etag);
    if (outcome == OUTCOME_NOT_MODIFIED)
        http_reply_empty(req, 304);
    return add_etag(req, etag, err);
}
