/* The parameters of a commit. */
#include <string.h>

#include "base/glob.h"
#include "base/text.h"
#include "checkpoint/commit/commit.h"
#include "checkpoint/names.h"

static int refuse_repeat(const char *key, struct error *err)
{
    return error_set(err, ERROR_BAD_REQUEST, "parameter '%s' is given twice", key);
}

static int set_text(const char **field, const char *key, const char *value, struct error *err)
{
    if (*field)
        return refuse_repeat(key, err);
    *field = value;
    return 0;
}

static int set_flag(bool *field, const char *key, const char *value, struct error *err)
{
    if (strcmp(value, "true") != 0 && strcmp(value, "false") != 0)
        return error_set(err, ERROR_BAD_REQUEST, "%s must be true or false, not '%s'", key, value);
    *field = value[0] == 't';
    return 0;
}

static int set_ranks(struct commit_options *options, const char *value, struct error *err)
{
    uint64_t ranks;

    if (options->ranks)
        return refuse_repeat("ranks", err);
    if (!text_parse_u64(value, strlen(value), &ranks) || ranks == 0)
        return error_set(err, ERROR_BAD_REQUEST,
                         "ranks must be the job's number of ranks, 1 or more, not '%s'", value);
    if (ranks > LIMIT_RANKS)
        return error_set(err, ERROR_TOO_LARGE, "a job may have at most %d ranks", LIMIT_RANKS);
    options->ranks = (uint32_t)ranks;
    return 0;
}

static int set_allowance(struct commit_options *options, const char *value, struct error *err)
{
    bool both = strcmp(value, "ranks,tensors") == 0 || strcmp(value, "tensors,ranks") == 0;
    bool ranks = both || strcmp(value, "ranks") == 0;
    bool tensors = both || strcmp(value, "tensors") == 0;

    if (!ranks && !tensors)
        return error_set(err, ERROR_BAD_REQUEST,
                         "allow_missing must be ranks, tensors or ranks,tensors, not '%s'", value);
    options->allow_missing_ranks |= ranks;
    options->allow_missing_tensors |= tensors;
    return 0;
}

static int set_assurance(struct commit_options *options, const char *value, struct error *err)
{
    if (strcmp(value, "equal_slices") == 0)
        options->allow_equal_slices = true;
    else if (strcmp(value, "late_ranks") == 0)
        options->allow_late_ranks = true;
    else
        return error_set(err, ERROR_BAD_REQUEST,
                         "allow must be equal_slices or late_ranks, not '%s'", value);
    return 0;
}

static int set_files(struct commit_options *options, const char *value, struct error *err)
{
    /* Stored paths have lost the "./" that a listing of the tar shows. */
    while (text_starts_with(value, "./"))
        value += 2;
    if (!*value)
        return error_set(err, ERROR_BAD_REQUEST, "files= needs a pattern, such as *-1_1000.ckpt");
    return glob_check(value, err) < 0 ? -1 : set_text(&options->files, "files", value, err);
}

static int set_condition(struct commit_options *options, const char *value, struct error *err)
{
    if (strcmp(value, "none") != 0 && !names_is_id(value))
        return error_set(err, ERROR_BAD_REQUEST,
                         "if_latest must be a version's id or none, not '%s'", value);
    return set_text(&options->if_latest, "if_latest", value, err);
}

int commit_options_set(struct commit_options *options, const char *key, const char *value,
                       struct error *err)
{
    value = value ? value : "";
    if (strcmp(key, "layout") == 0)
        return names_check("layout", value, err) < 0 ? -1
                                                     : set_text(&options->layout, key, value, err);
    if (strcmp(key, "attempt") == 0)
        return names_check_attempt(value, err) < 0 ? -1
                                                   : set_text(&options->attempt, key, value, err);
    if (strcmp(key, "if_latest") == 0)
        return set_condition(options, value, err);
    if (strcmp(key, "files") == 0)
        return set_files(options, value, err);
    if (strcmp(key, "ranks") == 0)
        return set_ranks(options, value, err);
    if (strcmp(key, "allow_missing") == 0)
        return set_allowance(options, value, err);
    if (strcmp(key, "allow") == 0)
        return set_assurance(options, value, err);
    if (strcmp(key, "replace") == 0)
        return set_flag(&options->replace, key, value, err);
    if (strcmp(key, "dry_run") == 0)
        return set_flag(&options->dry_run, key, value, err);
    return error_set(err, ERROR_BAD_REQUEST,
                     "unknown parameter '%s'; a commit takes layout, ranks, allow_missing, allow, "
                     "files, attempt, replace, if_latest and dry_run",
                     key);
}
