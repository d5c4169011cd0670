#include "api/web/web.h"

#include <string.h>

#include "api/http/reply.h"
#include "api/http/request.h"
#include "base/checked.h"

#define HTML "text/html; charset=utf-8"
#define SCRIPT "text/javascript; charset=utf-8"

#define WEB_FILES(X)                                                                               \
    X(index, html, HTML)                                                                           \
    X(page, css, "text/css; charset=utf-8")                                                        \
    X(icon, svg, "image/svg+xml")                                                                  \
    X(api, js, SCRIPT)                                                                             \
    X(changes, js, SCRIPT)                                                                         \
    X(chart, js, SCRIPT)                                                                           \
    X(cut, js, SCRIPT)                                                                             \
    X(diff, js, SCRIPT)                                                                            \
    X(dom, js, SCRIPT)                                                                             \
    X(files, js, SCRIPT)                                                                           \
    X(form, js, SCRIPT)                                                                            \
    X(lists, js, SCRIPT)                                                                           \
    X(loading, js, SCRIPT)                                                                         \
    X(main, js, SCRIPT)                                                                            \
    X(models, js, SCRIPT)                                                                          \
    X(run, js, SCRIPT)                                                                             \
    X(summary, js, SCRIPT)                                                                         \
    X(tags, js, SCRIPT)                                                                            \
    X(tree, js, SCRIPT)                                                                            \
    X(upkeep, js, SCRIPT)                                                                          \
    X(version, js, SCRIPT)

#define DECLARE(stem, extension, type)                                                             \
    extern const unsigned char web_##stem##_##extension[];                                         \
    extern const size_t web_##stem##_##extension##_size;
#define ENTRY(stem, extension, type)                                                               \
    {#stem "." #extension, type, web_##stem##_##extension, &web_##stem##_##extension##_size},

WEB_FILES(DECLARE)

static const struct {
    const char *name;
    const char *type;
    const unsigned char *data;
    const size_t *size;
} FILES[] = {WEB_FILES(ENTRY)};

/* Trusted Types make the browser refuse any string that a script would turn into markup. */
static const char POLICY[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'";

static int reply_file(struct http_request *req, const char *name, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(FILES); i++) {
        if (strcmp(name, FILES[i].name) != 0)
            continue;
        if (http_reply_header(req, "Content-Security-Policy", POLICY, err) < 0)
            return -1;
        return http_reply_static(req, FILES[i].type, FILES[i].data, *FILES[i].size, err);
    }
    return error_set(err, ERROR_NOT_FOUND, "the web page has no file '%s'; it starts at /", name);
}

static int get_page(struct http_request *req, struct error *err)
{
    return reply_file(req, "index.html", err);
}

static int get_file(struct http_request *req, struct error *err)
{
    return reply_file(req, http_request_capture(req, "file"), err);
}

const struct http_route web_routes[] = {
    {.method = "GET", .pattern = "/", .handle = get_page},
    {.method = "GET", .pattern = "/web/{file}", .handle = get_file},
    {0},
};
