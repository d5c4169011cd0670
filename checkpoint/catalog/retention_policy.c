#include "checkpoint/catalog/retention_policy.h"

#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "checkpoint/catalog/scores.h"

enum { LARGEST_SETTING = 1000000000 };

static int read_count(const char *key, const json_t *value, uint64_t *out, struct error *err)
{
    if (!json_is_null(value) && (!json_get_u64(value, out) || *out == 0 || *out > LARGEST_SETTING))
        return error_set(err, ERROR_BAD_REQUEST,
                         "%s must be a whole number from 1 to %d; leave it out if it should not "
                         "apply",
                         key, LARGEST_SETTING);
    return 0;
}

static int read_best(const json_t *value, struct retention_best *out, struct error *err)
{
    const char *score = json_string_value(json_object_get(value, "score"));
    const char *mode = json_string_value(json_object_get(value, "mode"));
    const json_t *count = json_object_get(value, "count");

    if (json_is_null(value))
        return 0;
    if (!score || !mode || (strcmp(mode, "min") != 0 && strcmp(mode, "max") != 0) ||
        json_object_size(value) != (count ? 3U : 2U))
        return error_set(err, ERROR_BAD_REQUEST,
                         "keep_best looks like {\"score\": \"eval_loss\", \"mode\": \"min\", "
                         "\"count\": 2}; the mode is min or max, and the count is 1 if left out");
    if (scores_check_name(score, err) < 0)
        return -1;
    *out = (struct retention_best){.count = 1, .highest = strcmp(mode, "max") == 0};
    snprintf(out->score, sizeof out->score, "%s", score);
    return count ? read_count("the count of keep_best", count, &out->count, err) : 0;
}

static int read_setting(const char *key, const json_t *value, struct retention_policy *policy,
                        struct error *err)
{
    if (strcmp(key, "keep_last") == 0)
        return read_count(key, value, &policy->keep_last, err);
    if (strcmp(key, "keep_every_minutes") == 0)
        return read_count(key, value, &policy->keep_every_minutes, err);
    if (strcmp(key, "keep_best") == 0)
        return read_best(value, &policy->keep_best, err);
    return error_set(err, ERROR_BAD_REQUEST,
                     "retention has no setting '%s'; it has keep_last, keep_every_minutes and "
                     "keep_best",
                     key);
}

int retention_policy_read(json_t *request, struct retention_policy *out, struct error *err)
{
    const char *key;
    json_t *value;

    *out = (struct retention_policy){0};
    json_object_foreach (request, key, value) {
        if (read_setting(key, value, out, err) < 0)
            return -1;
    }
    if (!retention_policy_is_set(out))
        return error_set(err, ERROR_BAD_REQUEST,
                         "give keep_last, keep_every_minutes or keep_best, as in "
                         "{\"keep_last\": 5}; DELETE removes a policy");
    return 0;
}

static json_t *count_json(uint64_t count)
{
    return count ? json_integer((json_int_t)count) : json_null();
}

static json_t *best_json(const struct retention_best *best)
{
    return best->count ? json_pack("{s:s, s:s, s:I}", "score", best->score, "mode",
                                   best->highest ? "max" : "min", "count", (json_int_t)best->count)
                       : json_null();
}

json_t *retention_policy_json(const struct retention_policy *policy)
{
    return json_pack("{s:o, s:o, s:o}", "keep_last", count_json(policy->keep_last),
                     "keep_every_minutes", count_json(policy->keep_every_minutes), "keep_best",
                     best_json(&policy->keep_best));
}
