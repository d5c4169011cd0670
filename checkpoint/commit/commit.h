/* Commit: proves that an attempt's files make whole tensors, and publishes it.
 *
 * The proof runs outside any transaction, and reads weights only where digests cannot tell. The
 * version is published only if its files are still those that were proven, so any number of ranks
 * and replicas may commit at once: one creates the version and the others find it. */
#ifndef CHECKPOINT_COMMIT_COMMIT_H
#define CHECKPOINT_COMMIT_COMMIT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/account.h"
#include "base/buffer.h"
#include "base/precondition.h"
#include "checkpoint/store.h"
#include "storage/index/versions.h"

/* Zeroed options are the defaults. Strings are borrowed and NULL if absent. */
struct commit_options {
    const char *layout;
    const char *files;
    const char *attempt;
    const char *if_latest; /* The id that the run's latest commit must have, or "none". */
    struct precondition precondition; /* Judged by the id that the version's name has so far. */
    uint32_t ranks;                   /* 0 if not given. */
    bool allow_missing_ranks, allow_missing_tensors;
    bool allow_equal_slices, allow_late_ranks;
    bool replace;
    bool dry_run;
    bool git_left_out; /* The upload had a .git folder, so the manifest warns of its absence. */
    struct bytes body; /* Empty, or {"metadata": {...}}. */
};

/* Takes one query parameter: layout, files, attempt, ranks, allow_missing (repeatable, or both
 * words with a comma), allow (repeatable), replace, if_latest or dry_run. Any other key or a bad
 * value is ERROR_BAD_REQUEST. */
int commit_options_set(struct commit_options *options, const char *key, const char *value,
                       struct error *err);

/* Start it zeroed, and release it whether or not the commit succeeded. */
struct commit_result {
    bool created; /* False if the version was already committed, and in a dry run. */
    struct version_row row;
    json_t *manifest;
    /* After a failure, an array of the ranks that the version lacks; NULL if that is not why. */
    json_t *missing_ranks;
    struct account account; /* Is charged for the list of files and the manifest. */
};

void commit_result_release(struct commit_result *result);

/* What can be refused before the body of a PUT arrives: a name that is a tag's, an unknown
 * layout, replacing a tagged version, and a precondition that is already false. */
int commit_precheck(struct store *store, const char *run, const char *version,
                    const struct commit_options *options, struct error *err);

/* Commits the open attempt that the options name. After a failure it stays open. */
int commit_open(struct store *store, const char *run, const char *version,
                const struct commit_options *options, struct commit_result *result,
                struct error *err);

/* Commits a staged row whose files are all whole, and which bears its final run, name and attempt.
 * If the name is committed with the same paths and bytes, that version is the result. If the files
 * are at fault for a failure, they stay: the row becomes the open attempt, or joins the one that
 * exists. Whatever the outcome, the caller then deletes the row if it is still staged. */
int commit_staged(struct store *store, int64_t staged, const struct commit_options *options,
                  struct commit_result *result, struct error *err);

#endif
