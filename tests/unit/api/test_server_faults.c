/* A real server on a loopback port, with each allocation of each request failed in turn. */
#include "tests/unit/check.h"

#include <arpa/inet.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "api/http/listener.h"
#include "api/http/server.h"
#include "api/routes/routes.h"
#include "base/buffer.h"
#include "base/checked.h"
#include "base/clock.h"
#include "base/fault.h"
#include "checkpoint/store_open.h"

enum { REPLY_SIZE = 1 << 16 };

struct exchange {
    const char *line; /* The method and the target. */
    const char *header;
    struct bytes body;
    long status;
    const char *words; /* What a right reply holds. */
};

#define BODY(text)                                                                                 \
    {                                                                                              \
        (const uint8_t *)(text), sizeof(text) - 1                                                  \
    }
#define WEIGHTS                                                                                    \
    "\x35\0\0\0\0\0\0\0{\"w\":{\"dtype\":\"U8\",\"shape\":[6],\"data_offsets\":[0,6]}}values"

static char folder[] = "/tmp/ckptd-test-XXXXXX";
static struct store *store;
static struct http_server *server;
static struct sockaddr_in address = {.sin_family = AF_INET};
static char reply[REPLY_SIZE];

/* Returns the status, or 0 if the server hung up. It allocates nothing. */
static long perform(const struct exchange *exchange)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    size_t size = 0;

    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        check_fail("cannot connect");
    int head = snprintf(reply, sizeof reply,
                        "%s HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
                        "Content-Length: %zu\r\n%s\r\n",
                        exchange->line, exchange->body.size, exchange->header);

    if (send(fd, reply, (size_t)head, 0) == head &&
        send(fd, exchange->body.data, exchange->body.size, 0) >= 0)
        for (ssize_t got; (got = recv(fd, reply + size, sizeof reply - 1 - size, 0)) > 0;)
            size += (size_t)got;
    close(fd);
    for (size_t i = 0; i < size; i++)
        reply[i] = (char)(reply[i] ? reply[i] : '.');
    reply[size] = '\0';
    while (http_server_in_flight(server) > 0)
        clock_sleep_ms(1);
    return size > strlen("HTTP/1.1 ") ? strtol(reply + strlen("HTTP/1.1 "), NULL, 10) : 0;
}

static void check_under_faults(const struct exchange *exchange, bool lasting)
{
    bool faulted = true;

    for (unsigned long nth = 1; faulted; nth++) {
        fault_arm(FAULT_ALLOC, nth, lasting);
        long status = perform(exchange);

        faulted = fault_disarm();
        assert_true(faulted || nth > 1);
        bool right = status == exchange->status && strstr(reply, exchange->words);
        bool refused = status == 503 && strstr(reply, "no_memory") && strstr(reply, "Retry-After");

        if (!right && !(faulted && (refused || status == 0)))
            check_fail("%s, with allocation %lu failing, gave: %s", exchange->line, nth, reply);
        for (size_t load = 0; load < LOAD_COUNT; load++)
            assert_int_equal(server->gate.taken[load], 0);
    }
}

static void test_a_reply_is_right_or_says_to_try_again(void **state)
{
    static const struct exchange SETUP[] = {
        {"PUT /v1/checkpoints/r/v", "", BODY(WEIGHTS), 201, ""},
        {"PUT /v1/tags/r/best", "", BODY("{\"version\":\"v\"}"), 201, ""},
    };
    static const struct exchange EXCHANGES[] = {
        {"GET /v1/checkpoints/r/v/tensors/w?slice=1:", "Range: bytes=1-\r\n", BODY(""), 206,
         "\r\n\r\nlues"},
        {"GET /v1/checkpoints/r/best/tensors/w", "Range: bytes=1-\r\n", BODY(""), 409,
         "moving_name"},
        {"GET /v1/checkpoints/r/v?layuot=x", "", BODY(""), 400, "unknown_parameter"},
        {"PUT /v1/tags/r/best", "", BODY("{\"version\":\"v\"}"), 200, "\"tag\":\"best\""},
        {"PUT /v1/checkpoints/r/latest", "", BODY("x"), 400, "\"code\":"},
        {"POST /v1/checkpoints/r/v/commit", "", BODY(""), 200, "Checkpoint-Id"},
        {"GET /hub/api/models/r", "", BODY(""), 200, "\"rfilename\":\"model.safetensors\""},
        {"GET /hub/api/models/r/tree/main", "", BODY(""), 200, "\"path\":\"model.safetensors\""},
        {"GET /hub/r/resolve/main/absent", "", BODY(""), 404, "X-Error-Code: EntryNotFound"},
        {"GET /metrics", "", BODY(""), 200, "\nckptd_index_up "},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(SETUP); i++)
        assert_int_equal(perform(&SETUP[i]), SETUP[i].status);
    for (size_t i = 0; i < COUNT_OF(EXCHANGES); i++) {
        check_under_faults(&EXCHANGES[i], false);
        check_under_faults(&EXCHANGES[i], true);
    }
}

static int start(void **state)
{
    struct http_options options = {.routes = route_tables,
                                   .max_downloads = 4,
                                   .max_uploads = 4,
                                   .max_connections = 64,
                                   .idle_ms = 60000};
    socklen_t size = sizeof address;
    struct listener listener;
    struct error err;

    (void)state;
    signal(SIGPIPE, SIG_IGN);
    assert_non_null(mkdtemp(folder));
    assert_ok(store_open(&(struct store_options){.data_dir = folder}, &store, &err));
    assert_ok(listener_open("127.0.0.1:0", true, &listener, &err));
    assert_int_equal(getsockname(listener.socket, (struct sockaddr *)&address, &size), 0);
    options.store = store;
    assert_ok(http_server_start(&options, listener.socket, &server, &err));
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static int stop(void **state)
{
    (void)state;
    http_server_stop(server);
    store_close(store);
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_reply_is_right_or_says_to_try_again),
    };

    return cmocka_run_group_tests(tests, start, stop);
}
