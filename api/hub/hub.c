#include "api/hub/hub.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "api/hub/history.h"
#include "api/hub/tree.h"
#include "api/routes/common.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "checkpoint/export/packs/hub_digests.h"
#include "checkpoint/names.h"

typedef int answer_fn(struct http_request *req, struct version *version, struct error *err);

/* What a header can carry as it is, beside letters and digits. */
static const char PLAIN_MARKS[] = " !\"#$&'()*+,/:;<=>?@[]`";

/* The client picks its exception by X-Error-Code, and takes a bare 404 for a broken connection. */
static int refuse(struct http_request *req, const char *hub_code, struct error *err)
{
    struct error ignored;
    const char *message = target_escape(err->message, PLAIN_MARKS, &req->arena, &ignored);

    if (hub_code)
        http_reply_lasting_header(req, "X-Error-Code", hub_code, &ignored);
    if (message)
        http_reply_lasting_header(req, "X-Error-Message", message, &ignored);
    return -1;
}

/* The client logs this, once for each topic. */
static void warn(struct http_request *req, const char *topic, const char *text)
{
    struct error ignored;
    const char *escaped = target_escape(text, PLAIN_MARKS, &req->arena, &ignored);
    const char *warning =
        escaped ? arena_format(&req->arena, &ignored, "%s; %s", topic, escaped) : NULL;

    if (warning)
        http_reply_lasting_header(req, "X-HF-Warning", warning, &ignored);
}

static bool run_has_commit(const struct http_request *req)
{
    struct version *latest = NULL;
    struct error err;
    bool found = version_open(req->store, req->run, "latest", NULL, &latest, &err) == 0;

    version_close(latest);
    return found || err.kind != ERROR_NOT_FOUND;
}

static const char *reference_of(const struct http_request *req)
{
    const char *revision = http_request_capture(req, "version");

    return !revision || !strcmp(revision, "main") ? "latest" : revision;
}

static int open_revision(struct http_request *req, struct version **out, struct error *err)
{
    const char *revision = reference_of(req);

    /* A revision that cannot be a name, such as refs/pr/1, is one that does not exist. */
    if (names_check_reference(revision, err) < 0)
        error_record(err, CODE_NOT_FOUND, "%s", err->message);
    else if (version_open_for_reader(req->store, req->run, revision, NULL, out, err) < 0)
        *out = NULL;
    else if (version_require_committed(*out, err) < 0)
        err->kind = ERROR_NOT_FOUND;
    else
        return 0;
    if (err->kind != ERROR_NOT_FOUND)
        return refuse(req, NULL, err);
    return refuse(req, run_has_commit(req) ? "RevisionNotFound" : "RepoNotFound", err);
}

static int answer_with(answer_fn *answer, struct http_request *req, struct error *err)
{
    struct version *version = NULL;

    if (http_request_header(req, "Checkpoint-Output-Key")) {
        error_record(err, CODE_BAD_REQUEST,
                     "the hub cannot encrypt a reply; leave out Checkpoint-Output-Key, or fetch "
                     "weights.ckpt from /v1/checkpoints");
        return refuse(req, NULL, err);
    }

    int rc = open_revision(req, &version, err);

    /* A missing file's reply names the commit too: the client remembers its absence by that. */
    if (rc == 0 && (http_reply_lasting_header(req, "X-Repo-Commit", version->row.id, err) < 0 ||
                    route_name_version(req, version->row.name, version->row.id, err) < 0 ||
                    answer(req, version, err) < 0)) {
        /* Loaders report these as a broken connection, which would hide the reason. */
        if (err->kind == ERROR_CONFLICT || err->kind == ERROR_IMPOSSIBLE)
            warn(req, version->row.id, err->message);
        rc = refuse(req, err->kind == ERROR_NOT_FOUND ? "EntryNotFound" : NULL, err);
    }
    version_close(version);
    return rc;
}

static int load_tree(struct http_request *req, struct version *version, struct hub_tree *tree,
                     struct error *err)
{
    tree->id = version->row.id;
    return hub_folder_list(version, &req->arena, &tree->files, &tree->count, err);
}

static int answer_model(struct http_request *req, struct version *version, struct error *err)
{
    char time[CLOCK_TEXT_SIZE];
    struct hub_tree tree;

    if (load_tree(req, version, &tree, err) < 0)
        return -1;
    json_t *siblings = json_array();

    hub_tree_siblings(&tree, &siblings);
    return http_reply_json(req, 200,
                           json_pack("{s:o, s:s, s:s, s:s, s:s, s:b, s:b, s:b, s:[]}", "siblings",
                                     siblings, "id", req->run, "modelId", req->run, "sha", tree.id,
                                     "lastModified", clock_text(version->row.committed_at, time),
                                     "private", 0, "gated", 0, "disabled", 0, "tags"),
                           err);
}

/* `hf cache verify` calls a file with no checksum mismatched, and sets no time limit on its
 * listing. Of the `hf` commands that list, only it and `hf models ls` state their version, and the
 * latter asks for expand=. `hf download` calls itself "huggingface-cli/None". */
static bool is_verifying(const struct http_request *req)
{
    static const char name[] = "huggingface-cli/";
    const char *agent = http_request_header(req, "User-Agent");
    const char *expand = http_request_parameter(req, "expand");

    return agent && text_starts_with(agent, name) &&
           isdigit((unsigned char)agent[sizeof name - 1]) && expand && !strcasecmp(expand, "false");
}

static int add_checksums(struct http_request *req, struct version *version, struct hub_tree *tree,
                         struct error *err)
{
    bool lacking = false;

    if (is_verifying(req))
        return hub_digests_complete(version, tree->files, tree->count, err);
    if (hub_digests_fill(version, tree->files, tree->count, err) < 0)
        return -1;
    for (size_t i = 0; i < tree->count; i++)
        lacking |= !*tree->files[i].sha256;
    if (lacking)
        warn(req, "checksums",
             "ckptd is still computing the checksums of this version's large files. Downloads do "
             "not need them, and `hf cache verify` waits for them.");
    return 0;
}

static int answer_tree(struct http_request *req, struct version *version, struct error *err)
{
    const char *path = http_request_capture(req, "path");
    const char *folder = path ? path : "";
    bool recursive = false;
    struct hub_tree tree;

    if (http_request_flag(req, "recursive", &recursive, err) < 0 ||
        load_tree(req, version, &tree, err) < 0)
        return -1;
    tree = hub_tree_folder(&tree, folder);
    if (path && tree.count == 0)
        return error_set(err, ERROR_NOT_FOUND, "version '%s' has no folder '%s'", version->row.name,
                         folder);
    if (add_checksums(req, version, &tree, err) < 0)
        return -1;
    json_t *entries = json_array();

    hub_tree_list(&tree, folder, recursive, &entries);
    return http_reply_json(req, 200, entries, err);
}

static int answer_paths(struct http_request *req, struct version *version, struct error *err)
{
    struct http_pairs form;
    struct hub_tree tree;

    if (target_parse_pairs(buffer_text(&req->body), &req->arena, &form, err) < 0 ||
        load_tree(req, version, &tree, err) < 0 || add_checksums(req, version, &tree, err) < 0)
        return -1;
    json_t *entries = json_array();

    for (size_t i = 0; i < form.count; i++)
        if (!strcmp(form.items[i].name, "paths"))
            hub_tree_describe(&tree, form.items[i].value, &entries);
    return http_reply_json(req, 200, entries, err);
}

static int answer_refs(struct http_request *req, struct version *version, struct error *err)
{
    json_t *refs = NULL;

    return hub_history_refs(version, &refs, err) < 0 ? -1 : http_reply_json(req, 200, refs, err);
}

static int answer_commits(struct http_request *req, struct version *version, struct error *err)
{
    json_t *commits = NULL;

    if (hub_history_commits(version, &commits, err) < 0)
        return -1;
    return http_reply_json(req, 200, commits, err);
}

/* A request that has come this far may read a run that exists. */
static int answer_access(struct http_request *req, struct version *version, struct error *err)
{
    (void)version;
    return http_reply_json(req, 200, json_object(), err);
}

static bool is_from_hub_client(const struct http_request *req)
{
    const char *agent = http_request_header(req, "User-Agent");

    return agent && strstr(agent, "hf_hub/");
}

/* huggingface_hub fetches, and later resumes, from wherever its HEAD ended, with no If-Range.
 * Sending that HEAD on to the id keeps it on one version even if the name moves meanwhile. */
static bool should_pin(const struct http_request *req, const struct version *version)
{
    return strcasecmp(reference_of(req), version->row.id) != 0 && http_request_is_head(req) &&
           is_from_hub_client(req);
}

static int redirect_to_id(struct http_request *req, const struct version *version, const char *path,
                          struct error *err)
{
    const char *escaped = target_escape(path, "/", &req->arena, err);
    const char *location = escaped ? arena_format(&req->arena, err, "/hub/%s/resolve/%s/%s",
                                                  req->run, version->row.id, escaped)
                                   : NULL;

    if (!location || http_reply_header(req, "Location", location, err) < 0)
        return -1;
    return http_reply_empty(req, 307);
}

static int answer_file(struct http_request *req, struct version *version, struct error *err)
{
    const char *path = http_request_capture(req, "path");
    const char *model = http_request_parameter(req, "model");
    struct view *view = NULL;

    if (!model && should_pin(req, version))
        return redirect_to_id(req, version, path, err);
    if (hub_folder_open(version, model, path, &view, err) < 0)
        return -1;
    /* Whoever downloads with huggingface_hub may verify next, without having listed anything. */
    if (!model && is_from_hub_client(req) &&
        hub_digests_prepare(version, view_info(view)->etag, err) < 0) {
        view_close(view);
        return -1;
    }
    /* Hub clients read closed ranges of "main" as a matter of course, so those are not refused. */
    return route_reply_view(req, view, reference_of(req), false, err);
}

static int get_model(struct http_request *req, struct error *err)
{
    return answer_with(answer_model, req, err);
}

static int get_tree(struct http_request *req, struct error *err)
{
    return answer_with(answer_tree, req, err);
}

static int post_paths(struct http_request *req, struct error *err)
{
    return answer_with(answer_paths, req, err);
}

static int get_file(struct http_request *req, struct error *err)
{
    return answer_with(answer_file, req, err);
}

static int get_refs(struct http_request *req, struct error *err)
{
    return answer_with(answer_refs, req, err);
}

static int get_commits(struct http_request *req, struct error *err)
{
    return answer_with(answer_commits, req, err);
}

static int get_access(struct http_request *req, struct error *err)
{
    return answer_with(answer_access, req, err);
}

static int refuse_write(struct http_request *req, struct error *err)
{
    if (http_reply_lasting_header(req, "Allow", "GET, HEAD", err) == 0)
        error_record(err, CODE_METHOD_NOT_ALLOWED,
                     "ckptd's hub is read-only. Upload a folder with `ckptctl push FOLDER "
                     "RUN/VERSION`; `ckptctl tag` sets a tag, and `ckptctl rm` deletes");
    return refuse(req, NULL, err);
}

/* Clients ask for the right to write, and for a token to write with, by GET. */
static int get_other(struct http_request *req, struct error *err)
{
    const char *path = http_request_capture(req, "path");

    if (text_ends_with_nocase(path, "/auth-check/write") || strstr(path, "/xet-write-token/"))
        return refuse_write(req, err);
    error_record(err, CODE_NO_ROUTE,
                 "ckptd's hub has no such route; it lists and downloads the files of models");
    return refuse(req, NULL, err);
}

enum { FORM_MAX = 64 << 10 };

#define HUB .scope = SCOPE_READ, .flags = ROUTE_ANY_QUERY | ROUTE_HUB

/* clang-format off */
#define REPOSITORY(repo) \
    {"GET", "/hub/api/models/" repo, get_model, HUB}, \
    {"GET", "/hub/api/models/" repo "/refs", get_refs, HUB}, \
    {"GET", "/hub/api/models/" repo "/commits/{version}", get_commits, HUB}, \
    {"GET", "/hub/api/models/" repo "/auth-check", get_access, HUB}, \
    {"GET", "/hub/api/models/" repo "/revision/{version}", get_model, HUB}, \
    {"GET", "/hub/api/models/" repo "/tree/{version}", get_tree, "recursive", HUB}, \
    {"GET", "/hub/api/models/" repo "/tree/{version}/{path*}", get_tree, "recursive", HUB}, \
    {"POST", "/hub/api/models/" repo "/paths-info/{version}", post_paths, .max_body = FORM_MAX, \
     HUB}, \
    {"GET", "/hub/" repo "/resolve/{version}/{path*}", get_file, "model", HUB, \
     .load = LOAD_DOWNLOAD}
/* clang-format on */

/* A write is refused before its body is read, and whoever sends it. */
#define WRITE(method)                                                                              \
    {                                                                                              \
        method, "/hub/{path*}", refuse_write, .flags = ROUTE_ANY_QUERY | ROUTE_STREAMS_BODY        \
    }

const struct http_route hub_routes[] = {
    REPOSITORY("{run}"),
    REPOSITORY("{owner}/{run}"),
    {"GET", "/hub/{path*}", get_other, .flags = ROUTE_ANY_QUERY},
    WRITE("POST"),
    WRITE("PUT"),
    WRITE("PATCH"),
    WRITE("DELETE"),
    {0},
};
