#include "api/http/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

void address_text(const struct sockaddr *address, char text[ADDRESS_TEXT_SIZE])
{
    bool ipv6 = address->sa_family == AF_INET6;
    socklen_t size = ipv6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
    char host[64] = "?";
    char port[8] = "?";

    getnameinfo(address, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(text, ADDRESS_TEXT_SIZE, ipv6 ? "[%s]:%s" : "%s:%s", host, port);
}

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static int resolve(const char *address, struct addrinfo **out, struct error *err)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    const char *colon = strrchr(address, ':');
    char host[NI_MAXHOST] = "0.0.0.0";
    uint64_t port = 0;

    if (!colon || !text_parse_u64(colon + 1, strlen(colon + 1), &port) || port > UINT16_MAX)
        return error_set(err, ERROR_BAD_REQUEST, "expected HOST:PORT, such as 127.0.0.1:8570");
    if (colon > address) {
        int brackets = *address == '[' && colon[-1] == ']';

        snprintf(host, sizeof host, "%.*s", (int)(colon - address) - 2 * brackets,
                 address + brackets);
    }
    int failure = getaddrinfo(host, colon + 1, &hints, out);

    return failure ? error_set(err, ERROR_BAD_REQUEST, "%s", gai_strerror(failure)) : 0;
}

static int bind_to(const struct addrinfo *found, struct listener *out, struct error *err)
{
    int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_storage bound = {0};
    socklen_t size = sizeof bound;
    const int on = 1;

    if (fd < 0)
        return error_set_errno(err, errno, "opening a socket");
    /* Accepted sockets inherit TCP_NODELAY. */
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0 ||
        bind(fd, found->ai_addr, found->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&bound, &size) < 0) {
        error_record_errno(err, errno, "binding");
        close(fd);
        return -1;
    }
    out->socket = fd;
    address_text((struct sockaddr *)&bound, out->address);
    return 0;
}

/* A name such as localhost has addresses of both kinds, and IPv4 is the one that always works. */
static const struct addrinfo *prefer_ipv4(const struct addrinfo *list)
{
    for (const struct addrinfo *at = list; at; at = at->ai_next)
        if (at->ai_family == AF_INET)
            return at;
    return list;
}

int listener_open(const char *address, bool loopback_only, struct listener *out, struct error *err)
{
    struct addrinfo *list = NULL;
    int rc = resolve(address, &list, err);

    if (rc == 0) {
        const struct addrinfo *found = prefer_ipv4(list);

        if (loopback_only && !is_loopback(found->ai_addr))
            rc = error_set(err, ERROR_FORBIDDEN,
                           "other machines could read and delete everything; give --tokens FILE, "
                           "or --allow-anonymous if that is meant");
        else
            rc = bind_to(found, out, err);
        freeaddrinfo(list);
    }
    return rc < 0 ? error_wrap(err, "cannot listen on %s", address) : 0;
}
