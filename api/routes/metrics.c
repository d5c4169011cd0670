/* /metrics, in Prometheus's text format. */
#include "base/metrics.h"

#include <inttypes.h>
#include <time.h>

#include "api/http/connections.h"
#include "api/http/prometheus.h"
#include "api/http/server.h"
#include "api/http/traffic.h"
#include "api/routes/common.h"
#include "api/routes/routes.h"
#include "base/budget.h"
#include "base/cache.h"
#include "base/checked.h"
#include "base/json.h"
#include "base/log.h"
#include "checkpoint/upkeep/readiness.h"
#include "checkpoint/upkeep/upkeep.h"

/* The members of /v1/status that are also gauges. */
static const struct {
    const char *member, *name, *help;
} STATUS_GAUGES[] = {
    {"logical_bytes", "ckptd_logical_bytes", "Bytes of all versions, as they were uploaded."},
    {"stored_bytes", "ckptd_stored_bytes", "Bytes of all blobs, each counted once."},
    {"free_bytes", "ckptd_free_bytes", "Bytes that uploads may still add."},
    {"blobs", "ckptd_blobs", "Blobs in the store."},
    {"damaged_blobs", "ckptd_damaged_blobs", "Blobs known to be damaged and not yet healed."},
    {"versions", "ckptd_versions", "Committed versions."},
    {"open_versions", "ckptd_open_versions", "Versions that were begun and not committed."},
};

static int report_places(struct buffer *out, const char *name, const char *help,
                         const unsigned counts[LOAD_COUNT], struct error *err)
{
    if (prometheus_family(out, name, "gauge", help, err) < 0)
        return -1;
    for (enum http_load load = LOAD_DOWNLOAD; load < LOAD_COUNT; load++)
        if (buffer_printf(out, err, "%s{kind=\"%s\"} %u\n", name, gate_load_name(load),
                          counts[load]) < 0)
            return -1;
    return 0;
}

static int report_process(const struct http_request *req, struct buffer *out, struct error *err)
{
    struct http_server *server = req->server;
    unsigned taken[LOAD_COUNT], waiting[LOAD_COUNT];

    for (size_t load = 0; load < LOAD_COUNT; load++) {
        taken[load] = server->gate.taken[load];
        waiting[load] = server->gate.waiting[load];
    }
    for (enum counter counter = 0; counter < COUNTER_COUNT; counter++)
        if (prometheus_counter(out, metrics_name(counter), metrics_help(counter),
                               metrics_get(counter), err) < 0)
            return -1;
    if (traffic_report(server->traffic, out, err) < 0 ||
        report_places(out, "ckptd_http_active_requests", "Heavy requests under way.", taken, err) <
            0 ||
        report_places(out, "ckptd_http_waiting_requests", "Requests that wait for a place.",
                      waiting, err) < 0 ||
        report_places(out, "ckptd_http_max_requests", "Heavy requests that may be under way.",
                      server->gate.places, err) < 0 ||
        prometheus_gauge(out, "ckptd_http_connections", "Open connections.",
                         connections_count(server->connections), err) < 0)
        return -1;

    if (prometheus_gauge(out, "ckptd_index_sound",
                         "0 if the index is damaged or has gone back in time, which stops removal.",
                         readiness_check_index(req->store, err) == 0, err) < 0)
        return -1;

    size_t used = budget_used(req->store->budget), cached = cache_charged(req->store->cache);
    size_t blobs = upkeep_idle_blob_bytes(req->store);

    if (prometheus_gauge(out, "ckptd_memory_cache_bytes",
                         "Bytes of the memory budget that cached models and views take.", cached,
                         err) < 0 ||
        prometheus_gauge(out, "ckptd_memory_blob_bytes",
                         "Bytes of the memory budget that idle cached blobs take.", blobs,
                         err) < 0 ||
        prometheus_gauge(out, "ckptd_memory_waiting",
                         "Requests that wait for room in the memory budget.",
                         budget_waiting(req->store->budget), err) < 0)
        return -1;
    return prometheus_gauge(out, "ckptd_buffer_bytes",
                            "Bytes of the memory budget that requests take.",
                            used - min_u64(used, cached + blobs), err);
}

/* The last result of "collection", "compression" or "scrub"; NULL if there is none. */
static const json_t *last_result(const json_t *status, const char *job)
{
    return json_object_get(json_object_get(status, job), "last");
}

static uint64_t finish_seconds(const json_t *result)
{
    const char *text = json_string_value(json_object_get(result, "finished_at"));
    struct tm parts = {0};

    return text && strptime(text, "%Y-%m-%dT%H:%M:%S", &parts) ? (uint64_t)timegm(&parts) : 0;
}

static int report_upkeep(const json_t *status, struct buffer *out, struct error *err)
{
    const json_t *collection = last_result(status, "collection");

    if (prometheus_gauge(out, "ckptd_last_collection_timestamp_seconds",
                         "When this process last finished a collection; 0 if never.",
                         finish_seconds(collection), err) < 0 ||
        prometheus_gauge(out, "ckptd_last_collection_failed", "Whether that collection failed.",
                         json_is_string(json_object_get(collection, "error")), err) < 0)
        return -1;
    if (prometheus_gauge(
            out, "ckptd_last_compression_failed",
            "Whether this process's last pass of compression failed.",
            json_is_string(json_object_get(last_result(status, "compression"), "error")), err) < 0)
        return -1;
    return prometheus_gauge(out, "ckptd_last_scrub_timestamp_seconds",
                            "When this process last finished a scrub; 0 if never.",
                            finish_seconds(last_result(status, "scrub")), err);
}

static int report_savings(json_t *saved, struct buffer *out, struct error *err)
{
    const char *means = NULL;
    json_t *bytes = NULL;

    if (prometheus_family(out, "ckptd_saved_bytes", "gauge",
                          "Bytes that need not be stored, by the means that saves them.", err) < 0)
        return -1;
    json_object_foreach (saved, means, bytes)
        if (buffer_printf(out, err, "ckptd_saved_bytes{by=\"%s\"} %" JSON_INTEGER_FORMAT "\n",
                          means, json_integer_value(bytes)) < 0)
            return -1;
    return 0;
}

static int report_status(const json_t *status, struct buffer *out, struct error *err)
{
    uint64_t value = 0;

    for (size_t i = 0; i < COUNT_OF(STATUS_GAUGES); i++)
        if (json_get_u64(json_object_get(status, STATUS_GAUGES[i].member), &value) &&
            prometheus_gauge(out, STATUS_GAUGES[i].name, STATUS_GAUGES[i].help, value, err) < 0)
            return -1;
    if (report_savings(json_object_get(status, "saved_bytes"), out, err) < 0)
        return -1;
    return report_upkeep(status, out, err);
}

static int report_by_run(json_t *runs, const char *member, const char *name, const char *help,
                         struct buffer *out, struct error *err)
{
    const char *run = NULL;
    json_t *figures = NULL;
    uint64_t value = 0;

    if (prometheus_family(out, name, "gauge", help, err) < 0)
        return -1;
    /* A run's name has no character that a label would have to escape. */
    json_object_foreach (runs, run, figures)
        if (json_get_u64(json_object_get(figures, member), &value) &&
            buffer_printf(out, err, "%s{run=\"%s\"} %" PRIu64 "\n", name, run, value) < 0)
            return -1;
    return 0;
}

static int report_last_commits(json_t *runs, struct buffer *out, struct error *err)
{
    if (report_by_run(runs, "seconds", "ckptd_last_commit_timestamp_seconds",
                      "When each run's newest version was committed.", out, err) < 0)
        return -1;
    return report_by_run(runs, "nan", "ckptd_latest_nan_elements",
                         "NaN elements in each run's latest save that has been measured.", out,
                         err);
}

/* The other metrics matter most while the index is away, so that is no failure here. */
static int report_store(const struct http_request *req, struct buffer *out, struct error *err)
{
    json_t *status = NULL, *runs = NULL;
    bool up = upkeep_status(req->store, &status, err) == 0 &&
              listing_last_commits(req->store, req->grant.run_glob, &runs, err) == 0;

    if (!up)
        log_message(LOG_WARN, "metrics lack the store's figures: %s", err->message);
    bool failed =
        prometheus_gauge(out, "ckptd_index_up", "Whether the index answered this scrape.", up,
                         err) < 0 ||
        prometheus_gauge(out, "ckptd_index_writable", "Whether the index takes writes.",
                         up && readiness_takes_writes(req->store), err) < 0 ||
        (up && (report_status(status, out, err) < 0 || report_last_commits(runs, out, err) < 0));

    json_decref(status);
    json_decref(runs);
    return failed ? -1 : 0;
}

static int get_metrics(struct http_request *req, struct error *err)
{
    struct buffer text = {0};

    if (report_process(req, &text, err) < 0 || report_store(req, &text, err) < 0) {
        buffer_release(&text);
        return -1;
    }
    return http_reply_buffer(req, "text/plain; version=0.0.4; charset=utf-8", &text, err);
}

const struct http_route metrics_routes[] = {
    {"GET", "/metrics", get_metrics, .scope = SCOPE_READ, .flags = ROUTE_PROBE},
    {0},
};
