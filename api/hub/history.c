#include "api/hub/history.h"

#include <string.h>

#include "base/json.h"
#include "checkpoint/catalog/listing.h"
#include "checkpoint/catalog/tags.h"

static json_t *ref_entry(const char *kind, const char *name, const char *id)
{
    return json_pack("{s:s, s:s++, s:s}", "name", name, "ref", "refs/", kind, name, "targetCommit",
                     id);
}

static int add_tag(const struct version *latest, const char *name, json_t **tags, struct error *err)
{
    json_t *tag = NULL;

    /* It may have been removed since it was listed. */
    if (tags_get(latest->store, latest->row.run, name, &tag, err) < 0)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    json_push(tags, ref_entry("tags/", name, json_string_value(json_object_get(tag, "id"))));
    json_decref(tag);
    return 0;
}

int hub_history_refs(const struct version *latest, json_t **out, struct error *err)
{
    json_t *listing = NULL, *target = NULL;
    const char *name = NULL;
    int rc = 0;

    if (listing_versions(latest->store, latest->row.run, (struct page){.limit = 1}, &listing, err) <
        0)
        return -1;
    json_t *tags = json_array();

    json_object_foreach (json_object_get(listing, "tags"), name, target)
        rc = rc < 0 ? -1 : add_tag(latest, name, &tags, err);
    json_decref(listing);
    if (rc < 0) {
        json_decref(tags);
        return -1;
    }
    return json_take(json_pack("{s:o, s:[o], s:[], s:[]}", "tags", tags, "branches",
                               ref_entry("heads/", "main", latest->row.id), "converts",
                               "pullRequests"),
                     out, err);
}

static json_t *commit_entry(const json_t *version)
{
    return json_pack("{s:O, s:O, s:s, s:[], s:O}", "id", json_object_get(version, "id"), "title",
                     json_object_get(version, "name"), "message", "", "authors", "date",
                     json_object_get(version, "committed_at"));
}

int hub_history_commits(const struct version *version, json_t **out, struct error *err)
{
    const struct page all = {.limit = INT32_MAX};
    json_t *listing = NULL, *entry = NULL;
    bool reached = false;
    size_t i = 0;

    if (listing_versions(version->store, version->row.run, all, &listing, err) < 0)
        return -1;
    json_t *commits = json_array();

    json_array_foreach (json_object_get(listing, "versions"), i, entry) {
        const char *id = json_string_value(json_object_get(entry, "id"));

        reached |= id && !strcmp(id, version->row.id);
        if (reached)
            json_push(&commits, commit_entry(entry));
    }
    json_decref(listing);
    return json_take(commits, out, err);
}
