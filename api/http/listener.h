/* The socket that the server accepts on. */
#ifndef API_HTTP_LISTENER_H
#define API_HTTP_LISTENER_H

#include <stdbool.h>
#include <sys/socket.h>

#include "base/error.h"

enum { ADDRESS_TEXT_SIZE = 80 };

struct listener {
    int socket;
    char address[ADDRESS_TEXT_SIZE]; /* As bound: "127.0.0.1:8570" or "[::1]:8570". */
};

/* Binds "HOST:PORT", "[IPV6]:PORT" or ":PORT", which is every IPv4 address. With `loopback_only`,
 * any other address is ERROR_FORBIDDEN. The caller closes the socket. */
int listener_open(const char *address, bool loopback_only, struct listener *out, struct error *err);

void address_text(const struct sockaddr *address, char text[ADDRESS_TEXT_SIZE]);

#endif
