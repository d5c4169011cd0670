#include "api/access/guard.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "api/http/server.h"

/* Whether a Host header is localhost or a loopback address, with any port. */
static bool guard_host_is_local(const char *host)
{
    bool bracketed = *host == '[';
    size_t size = strcspn(host + bracketed, bracketed ? "]" : ": \t");
    char name[INET6_ADDRSTRLEN];
    struct in6_addr ipv6;
    struct in_addr ipv4;

    if (size >= sizeof name)
        return false;
    snprintf(name, sizeof name, "%.*s", (int)size, host + bracketed);
    if (bracketed)
        return inet_pton(AF_INET6, name, &ipv6) == 1 && IN6_IS_ADDR_LOOPBACK(&ipv6);
    if (inet_pton(AF_INET, name, &ipv4) == 1)
        return ntohl(ipv4.s_addr) >> 24 == IN_LOOPBACKNET;
    return !strcasecmp(name, "localhost") || !strcasecmp(name, "localhost.");
}

/* Whether a Host header, less its port, is one of the names between commas. */
static bool host_is_listed(const char *host, const char *names)
{
    size_t size = *host == '[' ? strcspn(host, "]") + 1 : strcspn(host, ": \t");

    while (*(names += strspn(names, ", "))) {
        size_t length = strcspn(names, ", ");

        if (length == size && strncasecmp(names, host, size) == 0)
            return true;
        names += length;
    }
    return false;
}

/* A browser says where a request comes from, and a page cannot change what it says. */
static bool comes_from_another_site(const struct http_request *req, const char *host)
{
    const char *site = http_request_header(req, "Sec-Fetch-Site");
    const char *origin = http_request_header(req, "Origin");

    if (site && strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0)
        return true;
    /* A proxy may have rewritten Host, which the browser's own verdict does not depend on. */
    if (!origin || (site && !req->server->options.allowed_hosts))
        return false;
    const char *scheme_end = strstr(origin, "://");

    return !scheme_end || !host || strcasecmp(scheme_end + 3, host) != 0;
}

static int admit_anonymous(struct http_request *req, struct error *err)
{
    const char *host = req->host;
    const char *allowed = req->server->options.allowed_hosts;

    /* A page's own name can be made to resolve to 127.0.0.1, but it still arrives as Host. */
    if (allowed && host && !guard_host_is_local(host) && !host_is_listed(host, allowed))
        return error_set_code(err, CODE_FOREIGN_HOST,
                              "without tokens this server does not answer as '%.100s'; call it as "
                              "localhost, add that name to --allowed-hosts, or start it with "
                              "--tokens",
                              host);
    if (req->route->scope != SCOPE_NONE && comes_from_another_site(req, host))
        return error_set_code(err, CODE_FOREIGN_ORIGIN,
                              "a web page from another origin may not use this server; open the "
                              "URL directly");
    req->grant = (struct grant){.scope = SCOPE_OPERATOR};
    return 0;
}

static int authenticate(struct http_request *req, struct error *err)
{
    static const char SCHEME[] = "Bearer ";
    const char *token = http_request_header(req, "Authorization");

    if (!token || strncasecmp(token, SCHEME, strlen(SCHEME)) != 0)
        return error_set(err, ERROR_UNAUTHORIZED,
                         "this server needs a token; send the header Authorization: Bearer TOKEN");
    token += strlen(SCHEME);
    token += strspn(token, " ");
    return tokens_find(req->server->options.tokens,
                       (struct bytes){(const uint8_t *)token, strcspn(token, " \t")}, &req->arena,
                       &req->grant, err);
}

int guard_admit(struct http_request *req, struct error *err)
{
    if (!req->server->options.tokens)
        return admit_anonymous(req, err);
    if (req->route->scope == SCOPE_NONE)
        return 0;
    if (authenticate(req, err) == 0)
        return grant_require_scope(&req->grant, req->route->scope, "this request", err);
    if (err->kind == ERROR_UNAUTHORIZED)
        http_reply_lasting_header(req, "WWW-Authenticate", "Bearer realm=\"ckptd\"", err);
    return -1;
}
