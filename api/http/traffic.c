#include "api/http/traffic.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

#include "api/http/prometheus.h"
#include "api/http/request_log.h"
#include "base/checked.h"
#include "base/clock.h"
#include "base/mem.h"

static const double BUCKET_SECONDS[] = {0.001, 0.005, 0.025, 0.1, 0.25, 1, 5, 30, 120, 600};

enum { BUCKET_COUNT = COUNT_OF(BUCKET_SECONDS), STATUSES_MAX = 24, LABELS_SIZE = 160 };

struct series {
    const struct http_route *route; /* NULL for requests that matched none. */
    char labels[LABELS_SIZE];
    uint64_t count;
    double seconds;
    uint64_t buckets[BUCKET_COUNT]; /* Cumulative. */
    struct {
        unsigned status; /* 0 ends the list. */
        uint64_t count;
    } statuses[STATUSES_MAX];
};

struct traffic {
    pthread_mutex_t lock;
    struct series *series;
    size_t count, capacity;
    uint64_t bytes_in, bytes_out, cut_off;
};

int traffic_new(struct traffic **out, struct error *err)
{
    struct traffic *traffic = mem_alloc(1, sizeof *traffic, err);

    if (!traffic)
        return -1;
    *traffic = (struct traffic){.lock = PTHREAD_MUTEX_INITIALIZER};
    *out = traffic;
    return 0;
}

void traffic_free(struct traffic *traffic)
{
    if (traffic)
        free(traffic->series);
    free(traffic);
}

static struct series *find_series(struct traffic *traffic, const struct http_route *route)
{
    struct error err;

    for (size_t i = 0; i < traffic->count; i++)
        if (traffic->series[i].route == route)
            return &traffic->series[i];
    if (mem_reserve(&traffic->series, &traffic->capacity, traffic->count + 1,
                    sizeof *traffic->series, &err) < 0)
        return NULL;
    struct series *series = &traffic->series[traffic->count++];

    *series = (struct series){.route = route};
    snprintf(series->labels, LABELS_SIZE, "method=\"%s\",route=\"%s\"",
             route ? route->method : "other", route ? route->pattern : "other");
    return series;
}

static void observe(struct series *series, unsigned status, double seconds)
{
    size_t at = 0;

    series->count++;
    series->seconds += seconds;
    for (size_t i = 0; i < BUCKET_COUNT; i++)
        series->buckets[i] += seconds <= BUCKET_SECONDS[i];
    while (at < STATUSES_MAX && series->statuses[at].status &&
           series->statuses[at].status != status)
        at++;
    if (at < STATUSES_MAX) {
        series->statuses[at].status = status;
        series->statuses[at].count++;
    }
}

void traffic_count(struct traffic *traffic, const struct http_request *req, bool complete)
{
    double seconds = (double)(clock_steady_us() - req->began_us) / 1e6;

    pthread_mutex_lock(&traffic->lock);
    struct series *series = find_series(traffic, req->route);

    if (series)
        observe(series, req->reply.status ? req->reply.status : STATUS_CLIENT_LEFT, seconds);
    traffic->bytes_in += req->bytes_in;
    traffic->bytes_out += req->bytes_out;
    traffic->cut_off += !complete;
    pthread_mutex_unlock(&traffic->lock);
}

static int report_statuses(const struct traffic *traffic, struct buffer *out, struct error *err)
{
    static const char NAME[] = "ckptd_http_requests_total";

    if (prometheus_family(out, NAME, "counter", "Finished requests.", err) < 0)
        return -1;
    for (size_t i = 0; i < traffic->count; i++) {
        const struct series *series = &traffic->series[i];

        for (size_t k = 0; k < STATUSES_MAX && series->statuses[k].status; k++)
            if (buffer_printf(out, err, "%s{%s,code=\"%u\"} %" PRIu64 "\n", NAME, series->labels,
                              series->statuses[k].status, series->statuses[k].count) < 0)
                return -1;
    }
    return 0;
}

static int report_durations(const struct traffic *traffic, struct buffer *out, struct error *err)
{
    static const char NAME[] = "ckptd_http_request_duration_seconds";

    if (prometheus_family(out, NAME, "histogram",
                          "Time from the request's head to the reply's last byte.", err) < 0)
        return -1;
    for (size_t i = 0; i < traffic->count; i++) {
        const struct series *series = &traffic->series[i];
        const char *labels = series->labels;

        for (size_t k = 0; k < BUCKET_COUNT; k++)
            if (buffer_printf(out, err, "%s_bucket{%s,le=\"%g\"} %" PRIu64 "\n", NAME, labels,
                              BUCKET_SECONDS[k], series->buckets[k]) < 0)
                return -1;
        if (buffer_printf(out, err, "%s_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n", NAME, labels,
                          series->count) < 0 ||
            buffer_printf(out, err, "%s_sum{%s} %.6f\n", NAME, labels, series->seconds) < 0 ||
            buffer_printf(out, err, "%s_count{%s} %" PRIu64 "\n", NAME, labels, series->count) < 0)
            return -1;
    }
    return 0;
}

int traffic_report(struct traffic *traffic, struct buffer *out, struct error *err)
{
    pthread_mutex_lock(&traffic->lock);
    bool failed =
        report_statuses(traffic, out, err) < 0 || report_durations(traffic, out, err) < 0 ||
        prometheus_counter(out, "ckptd_http_received_bytes_total",
                           "Body bytes of finished requests.", traffic->bytes_in, err) < 0 ||
        prometheus_counter(out, "ckptd_http_sent_bytes_total", "Body bytes of finished replies.",
                           traffic->bytes_out, err) < 0 ||
        prometheus_counter(out, "ckptd_http_cut_off_total",
                           "Requests whose connection ended before the reply was whole.",
                           traffic->cut_off, err) < 0;

    pthread_mutex_unlock(&traffic->lock);
    return failed ? -1 : 0;
}
