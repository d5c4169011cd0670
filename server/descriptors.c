#include "server/descriptors.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/resource.h>

#include "base/checked.h"
#include "base/log.h"

enum {
    /* For the index, the folders and the threads that serve no connection. */
    OWN = 96,
    /* A connection may also hold a blob's file or a connection to a back end. */
    PER_CONNECTION = 2,
    FEWEST = 160,
};

static uint64_t needed(unsigned connections)
{
    /* Under a low limit, all the spare sockets would leave room for no connection. */
    return OWN + PER_CONNECTION * (connections + min_u64(connections / 2, HTTP_SPARE_SOCKETS));
}

static unsigned scale(unsigned places, unsigned room, unsigned wanted)
{
    return (unsigned)max_u64(1, (uint64_t)places * room / wanted);
}

static void lower(struct http_options *options, uint64_t limit)
{
    unsigned heavy = options->max_downloads + options->max_uploads;

    while (needed(options->max_connections) > limit)
        options->max_connections--;

    unsigned half = options->max_connections / 2;

    if (heavy > half) {
        options->max_downloads = scale(options->max_downloads, half, heavy);
        options->max_uploads = scale(options->max_uploads, half, heavy);
    }
}

int descriptors_fit(struct http_options *options, struct error *err)
{
    uint64_t wanted = needed(options->max_connections);
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return error_set_errno(err, errno, "reading the limit on open files");
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0)
        limit.rlim_cur = limit.rlim_max;
    if (limit.rlim_cur >= wanted)
        return 0;
    if (limit.rlim_cur < FEWEST)
        return error_set(err, ERROR_IO,
                         "only %ju files may be open, and the server needs at least %d; raise "
                         "`ulimit -n` to %" PRIu64,
                         (uintmax_t)limit.rlim_cur, FEWEST, wanted);
    lower(options, limit.rlim_cur);
    log_message(LOG_WARN,
                "only %ju files may be open, so the limits are %u connections, %u downloads and %u "
                "uploads; raise `ulimit -n` to %" PRIu64 ", or lower --max-connections",
                (uintmax_t)limit.rlim_cur, options->max_connections, options->max_downloads,
                options->max_uploads, wanted);
    return 0;
}
