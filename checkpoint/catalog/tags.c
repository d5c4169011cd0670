#include "checkpoint/catalog/tags.h"

#include "base/json.h"
#include "checkpoint/names.h"
#include "storage/index/tags.h"

static int describe(const char *tag, const struct version_row *version, json_t **out,
                    struct error *err)
{
    return json_take(json_pack("{s:s, s:s, s:s, s:s}", "run", version->run, "tag", tag, "version",
                               version->name, "id", version->id),
                     out, err);
}

int tags_put(struct store *store, const char *run, const char *tag, struct bytes body,
             struct precondition precondition, bool *created, json_t **out, struct error *err)
{
    struct version_row version;
    const char *reference;
    json_t *request = NULL;
    int rc = -1;

    if (names_check("tag", tag, err) < 0)
        return -1;
    if (json_parse_request(body, &request, err) < 0)
        return error_wrap(err, "a tag's body is {\"version\": \"NAME\"}");
    reference = json_string_value(json_object_get(request, "version"));
    if (!reference || json_object_size(request) != 1) {
        rc = error_set(err, ERROR_BAD_REQUEST,
                       "a tag's body is {\"version\": \"NAME\"}, with the name in quotes");
        goto out;
    }
    if (names_check_reference(reference, err) < 0 ||
        index_tag_put(store->index, run, tag, reference, precondition, &version, created, err) < 0)
        goto out;
    rc = describe(tag, &version, out, err);
out:
    json_decref(request);
    return rc;
}

int tags_get(struct store *store, const char *run, const char *tag, json_t **out, struct error *err)
{
    struct version_row version;

    if (names_check("tag", tag, err) < 0 ||
        index_tag_get(store->index, run, tag, &version, err) < 0)
        return -1;
    return describe(tag, &version, out, err);
}

int tags_delete(struct store *store, const char *run, const char *tag,
                struct precondition precondition, struct error *err)
{
    if (names_check("tag", tag, err) < 0)
        return -1;
    return index_tag_delete(store->index, run, tag, precondition, err);
}
