/* What an operator asks of the whole store. */
#include "api/http/download.h"
#include "api/routes/common.h"
#include "api/routes/routes.h"
#include "checkpoint/names.h"
#include "checkpoint/upkeep/backup.h"
#include "checkpoint/upkeep/collect.h"
#include "checkpoint/upkeep/compression.h"
#include "checkpoint/upkeep/scrub.h"
#include "checkpoint/upkeep/upkeep.h"

static int get_status(struct http_request *req, struct error *err)
{
    json_t *body = NULL;

    return upkeep_status(req->store, &body, err) < 0 ? -1 : http_reply_json(req, 200, body, err);
}

static int get_open(struct http_request *req, struct error *err)
{
    json_t *body = NULL;

    return listing_open(req->store, &body, err) < 0 ? -1 : http_reply_json(req, 200, body, err);
}

static int post_gc(struct http_request *req, struct error *err)
{
    bool dry_run = false;
    uint64_t freed = 0;

    if (http_request_flag(req, "dry_run", &dry_run, err) < 0 ||
        collect_run(req->store, dry_run, &freed, err) < 0)
        return -1;
    return http_reply_json(req, 200, collect_describe(req->store, freed), err);
}

static int post_compress(struct http_request *req, struct error *err)
{
    uint64_t freed = 0;

    if (compression_run(req->store, &freed, err) < 0)
        return -1;
    return http_reply_json(req, 200, json_pack("{s:I}", "freed_bytes", (json_int_t)freed), err);
}

static int post_scrub(struct http_request *req, struct error *err)
{
    const char *run = http_request_parameter(req, "run");
    const char *version = http_request_parameter(req, "version");
    json_t *body = NULL;

    if (version && !run)
        return error_set(err, ERROR_BAD_REQUEST, "version= needs run= beside it");
    if ((run && names_parse_run(run, req->run, err) < 0) ||
        scrub_run(req->store, run ? req->run : NULL, version, &body, err) < 0)
        return -1;
    return http_reply_json(req, 200, body, err);
}

static int read_backup(void *backup, uint64_t offset, void *buffer, size_t size, struct error *err)
{
    (void)offset; /* With no ETag it has no ranges, so it is read in order from its start. */
    return backup_read(backup, buffer, size, err);
}

static void close_backup(void *backup)
{
    backup_close(backup);
}

static int get_backup(struct http_request *req, struct error *err)
{
    struct backup *backup = NULL;

    if (backup_open(req->store, http_request_parameter(req, "since"), &backup, err) < 0)
        return -1;
    const struct http_download download = {
        .stream = {backup, backup_size(backup), read_backup, close_backup, .may_fail_at_end = true},
        .content_type = "application/x-tar",
        .file_name = "ckptd-backup.tar",
    };

    if (http_reply_download(req, &download, err) < 0)
        return -1;
    return http_reply_header(req, "Backup-Mark", backup_mark(backup), err);
}

const struct http_route admin_routes[] = {
    {"GET", "/v1/status", get_status, .scope = SCOPE_OPERATOR},
    {"GET", "/v1/admin/open", get_open, .scope = SCOPE_OPERATOR},
    {"POST", "/v1/admin/gc", post_gc, "dry_run", .scope = SCOPE_OPERATOR, .load = LOAD_WORK},
    {"POST", "/v1/admin/compress", post_compress, .scope = SCOPE_OPERATOR, .load = LOAD_WORK},
    {"POST", "/v1/admin/scrub", post_scrub, "run version", .scope = SCOPE_OPERATOR,
     .load = LOAD_WORK},
    {"GET", "/v1/admin/backup", get_backup, "since", .scope = SCOPE_OPERATOR,
     .load = LOAD_DOWNLOAD},
    {0},
};
