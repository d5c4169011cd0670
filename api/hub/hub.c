#include "api/hub/hub.h"

#include <string.h>

#include "api/hub/tree.h"
#include "api/routes/common.h"
#include "base/clock.h"
#include "base/json.h"
#include "checkpoint/names.h"

typedef int answer_fn(struct http_request *req, struct version *version, struct error *err);

/* The client picks its exception by X-Error-Code, and takes a bare 404 for a broken connection. */
static int refuse(struct http_request *req, const char *hub_code, struct error *err)
{
    struct error ignored;
    const char *message =
        target_escape(err->message, " !#$&'()*+,/:;=?@[]`", &req->arena, &ignored);

    if (hub_code)
        http_reply_lasting_header(req, "X-Error-Code", hub_code, &ignored);
    if (message)
        http_reply_lasting_header(req, "X-Error-Message", message, &ignored);
    return -1;
}

static bool run_has_commit(const struct http_request *req)
{
    struct version *latest = NULL;
    struct error err;
    bool found = version_open(req->store, req->run, "latest", NULL, &latest, &err) == 0;

    version_close(latest);
    return found || err.kind != ERROR_NOT_FOUND;
}

static int open_revision(struct http_request *req, struct version **out, struct error *err)
{
    const char *revision = http_request_capture(req, "version");

    if (!revision || !strcmp(revision, "main"))
        revision = "latest";
    /* A revision that cannot be a name, such as refs/pr/1, is one that does not exist. */
    if (names_check_reference(revision, err) < 0)
        error_record(err, CODE_NOT_FOUND, "%s", err->message);
    else if (version_open(req->store, req->run, revision, NULL, out, err) < 0)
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
    int rc = open_revision(req, &version, err);

    /* A missing file's reply names the commit too: the client remembers its absence by that. */
    if (rc == 0 && (http_reply_lasting_header(req, "X-Repo-Commit", version->row.id, err) < 0 ||
                    route_name_version(req, version->row.name, version->row.id, err) < 0 ||
                    answer(req, version, err) < 0))
        rc = refuse(req, err->kind == ERROR_NOT_FOUND ? "EntryNotFound" : NULL, err);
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

static int answer_tree(struct http_request *req, struct version *version, struct error *err)
{
    const char *folder = http_request_capture(req, "path");
    bool recursive = false;
    struct hub_tree tree;

    if (http_request_flag(req, "recursive", &recursive, err) < 0 ||
        load_tree(req, version, &tree, err) < 0)
        return -1;
    json_t *entries = json_array();

    hub_tree_list(&tree, folder ? folder : "", recursive, &entries);
    if (folder && entries && json_array_size(entries) == 0) {
        json_decref(entries);
        return error_set(err, ERROR_NOT_FOUND, "version '%s' has no folder '%s'", version->row.name,
                         folder);
    }
    return http_reply_json(req, 200, entries, err);
}

static int answer_paths(struct http_request *req, struct version *version, struct error *err)
{
    struct http_pairs form;
    struct hub_tree tree;

    if (target_parse_pairs(buffer_text(&req->body), &req->arena, &form, err) < 0 ||
        load_tree(req, version, &tree, err) < 0)
        return -1;
    json_t *entries = json_array();

    for (size_t i = 0; i < form.count; i++)
        if (!strcmp(form.items[i].name, "paths"))
            hub_tree_describe(&tree, form.items[i].value, &entries);
    return http_reply_json(req, 200, entries, err);
}

/* huggingface_hub fetches, and later resumes, from wherever its HEAD ended, with no If-Range.
 * Sending that HEAD on to the id keeps it on one version even if the name moves meanwhile. */
static bool should_pin(const struct http_request *req, const struct version *version)
{
    const char *agent = http_request_header(req, "User-Agent");

    return version->moving && http_request_is_head(req) && agent && strstr(agent, "hf_hub/");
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
    struct view *view = NULL;

    if (should_pin(req, version))
        return redirect_to_id(req, version, path, err);
    if (hub_folder_open(version, path, &view, err) < 0)
        return -1;
    /* Hub clients read ranges of "main" as a matter of course, so those are not refused. */
    return route_reply_view(req, view, NULL, err);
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

enum { FORM_MAX = 64 << 10 };

#define HUB .scope = SCOPE_READ, .flags = ROUTE_ANY_QUERY

/* clang-format off */
#define REPOSITORY(repo) \
    {"GET", "/hub/api/models/" repo, get_model, HUB, .load = LOAD_WORK}, \
    {"GET", "/hub/api/models/" repo "/revision/{version}", get_model, HUB, .load = LOAD_WORK}, \
    {"GET", "/hub/api/models/" repo "/tree/{version}", get_tree, "recursive", HUB, \
     .load = LOAD_WORK}, \
    {"GET", "/hub/api/models/" repo "/tree/{version}/{path*}", get_tree, "recursive", HUB, \
     .load = LOAD_WORK}, \
    {"POST", "/hub/api/models/" repo "/paths-info/{version}", post_paths, .max_body = FORM_MAX, \
     HUB, .load = LOAD_WORK}, \
    {"GET", "/hub/" repo "/resolve/{version}/{path*}", get_file, HUB, .load = LOAD_DOWNLOAD}
/* clang-format on */

const struct http_route hub_routes[] = {REPOSITORY("{run}"), REPOSITORY("{owner}/{run}"), {0}};
