#include "checkpoint/catalog/scores.h"

#include <string.h>

#include "base/json.h"
#include "checkpoint/names.h"

int scores_check_name(const char *name, struct error *err)
{
    size_t length = 0;

    while ((unsigned char)name[length] >= ' ' && name[length] != '\x7f')
        length++;
    if (length == 0 || length > LIMIT_NAME || name[length])
        return error_set(err, ERROR_BAD_REQUEST,
                         "a score's name has 1 to %d bytes and no control character, as in "
                         "\"eval_loss\"; '%.60s' does not",
                         LIMIT_NAME, name);
    return 0;
}

json_t *scores_json(struct scores scores)
{
    json_t *object = json_object();

    for (size_t i = 0; i < scores.count; i++)
        json_put(&object, scores.items[i].name, json_real(scores.items[i].value));
    return object;
}

/* The names stay the request's. */
static int read_scores(json_t *request, struct arena *arena, struct scores *out, struct error *err)
{
    size_t count = json_object_size(request);
    const char *name;
    json_t *value;

    if (count > LIMIT_SCORES)
        return error_set(err, ERROR_TOO_LARGE,
                         "the body has %zu scores, and a version may have %d; send fewer", count,
                         LIMIT_SCORES);
    *out = (struct scores){arena_alloc(arena, count + 1, sizeof *out->items, err), 0};
    if (!out->items)
        return -1;
    json_object_foreach (request, name, value) {
        if (scores_check_name(name, err) < 0)
            return -1;
        if (!json_is_number(value))
            return error_set(err, ERROR_BAD_REQUEST,
                             "the score '%s' must be a finite number, without quotes", name);
        out->items[out->count++] = (struct score){name, json_number_value(value)};
    }
    return 0;
}

int scores_put(struct store *store, const char *run, const char *reference, struct bytes body,
               json_t **out, struct error *err)
{
    struct scores given = {0}, all = {0};
    struct version_row version;
    struct arena arena = {0};
    json_t *request = NULL;
    int rc = -1;

    if (names_check_reference(reference, err) < 0)
        return -1;
    if (json_parse_request(body, &request, err) < 0)
        return error_wrap(err, "scores are finite numbers by name, as in {\"eval_loss\": 1.7}");
    if (read_scores(request, &arena, &given, err) == 0 &&
        index_scores_put(store->index, run, reference, given, &arena, &version, &all, err) == 0)
        rc = json_take(json_pack("{s:s, s:s, s:s, s:o}", "run", version.run, "version",
                                 version.name, "id", version.id, "scores", scores_json(all)),
                       out, err);
    json_decref(request);
    arena_release(&arena);
    return rc;
}
