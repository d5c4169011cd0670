#include <string.h>

#include "base/json.h"
#include "checkpoint/report/json.h"
#include "checkpoint/report/report.h"

struct diff {
    json_t *added, *removed, *changed;
    json_int_t unchanged;
};

static int walk(const struct view_inputs *ours, const struct view_inputs *theirs, struct diff *diff,
                struct error *err)
{
    const struct tensor_set *a = ours->chosen, *b = theirs->chosen;
    size_t i = 0, j = 0;

    while (i < a->count || j < b->count) {
        int order = i == a->count   ? 1
                    : j == b->count ? -1
                                    : strcmp(a->tensors[i].name, b->tensors[j].name);
        bool same = false;

        if (order < 0)
            json_push(&diff->added, json_string(a->tensors[i].name));
        else if (order > 0)
            json_push(&diff->removed, json_string(b->tensors[j].name));
        else if (compare_tensors(ours, report_source(&a->tensors[i]), theirs,
                                 report_source(&b->tensors[j]), &same, err) < 0)
            return -1;
        else if (!same)
            json_push(&diff->changed, json_string(a->tensors[i].name));
        diff->unchanged += same;
        i += order <= 0;
        j += order >= 0;
    }
    return 0;
}

static int describe(const struct view_inputs *ours, const struct view_inputs *theirs, json_t **out,
                    struct error *err)
{
    struct diff diff = {json_array(), json_array(), json_array(), 0};
    int rc = walk(ours, theirs, &diff, err);
    json_t *reply = json_object();

    json_put(&reply, "added", diff.added);
    json_put(&reply, "removed", diff.removed);
    json_put(&reply, "changed", diff.changed);
    json_put(&reply, "unchanged", json_integer(diff.unchanged));
    if (rc == 0)
        return json_take(reply, out, err);
    json_decref(reply);
    return -1;
}

/* model= and from= describe the version in the path. The other takes the first if it has a model of
 * that name, and the second only if it cannot be read without. */
static int load_theirs(struct view_inputs *theirs, struct error *err)
{
    struct view_request *request = &theirs->request;

    if (inputs_load_contents(theirs, err) < 0)
        return -1;
    if (request->model && !contents_find_model(theirs->contents, request->model))
        request->model = NULL;
    if (model_open_with_key(theirs->version, request->model, NULL, inputs_key(theirs),
                            &theirs->model, err) < 0 &&
        (!request->from || err->code != CODE_LOOKS_UNSPLIT))
        return -1;
    return inputs_load_model(theirs, err);
}

int report_diff(struct version *version, const struct view_request *request, json_t **out,
                struct error *err)
{
    struct view_inputs ours = {0}, theirs = {0};
    struct version *other = NULL;
    int rc = -1;

    if (inputs_init(&ours, version, request, err) < 0 || inputs_load_model(&ours, err) < 0)
        goto out;
    if (version_open(version->store, request->other.run, request->other.reference, NULL, &other,
                     err) < 0 ||
        inputs_init(&theirs, other, request, err) < 0 || load_theirs(&theirs, err) < 0) {
        error_prefix(err, "against=");
        goto out;
    }
    /* Even where digests would do, the answer tells of the values. */
    if (model_check_key(ours.model, inputs_key(&ours), err) < 0 ||
        model_check_key(theirs.model, inputs_key(&theirs), err) < 0)
        goto out;
    if (inputs_choose(&ours, err) == 0 && inputs_choose(&theirs, err) == 0)
        rc = describe(&ours, &theirs, out, err);
out:
    inputs_release(&ours);
    inputs_release(&theirs);
    version_close(other);
    return rc;
}
