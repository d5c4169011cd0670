#include "checkpoint/commit/commit.h"

#include <string.h>
#include <strings.h>

#include "base/json.h"
#include "base/keyed_lock.h"
#include "base/log.h"
#include "base/metrics.h"
#include "checkpoint/catalog/cleanup_queue.h"
#include "checkpoint/catalog/documents.h"
#include "checkpoint/catalog/manifest.h"
#include "checkpoint/catalog/retention.h"
#include "checkpoint/commit/proof.h"
#include "checkpoint/model/weightless.h"
#include "checkpoint/names.h"
#include "layouts/layout.h"
#include "storage/index/commits.h"
#include "storage/soundness.h"
#include "storage/storage.h"

/* How often a commit starts again because its version changed under it. */
enum { TRIES = 8 };

struct commit {
    struct store *store;
    const struct commit_options *options;
    const char *run, *name, *attempt;
    json_t *metadata;
    const struct version_row *staged; /* NULL when an open attempt is committed. */
    struct commit_result *result;

    /* One try's. */
    struct arena arena;
    struct name_status status;
    struct file_row *staged_files;
    size_t staged_count;
    bool again;      /* Something changed meanwhile, and the outcome counts for nothing. */
    bool keep_files; /* After a failure: the staged files should stay, as an open attempt. */
};

void commit_result_release(struct commit_result *result)
{
    json_decref(result->manifest);
    json_decref(result->missing_ranks);
    account_release(&result->account);
    *result = (struct commit_result){0};
}

static int parse_metadata(struct bytes body, json_t **out, struct error *err)
{
    json_t *document, *metadata;
    int rc = 0;

    if (body.size == 0)
        return 0;
    if (json_parse_request(body, &document, err) < 0)
        return -1;
    metadata = json_object_get(document, "metadata");
    if (json_object_size(document) != (metadata != NULL) ||
        (metadata && !json_is_object(metadata) && !json_is_null(metadata)))
        rc = error_set(err, ERROR_BAD_REQUEST,
                       "a commit's body must be {\"metadata\": {...}}; "
                       "layout, ranks and the rest are query parameters");
    else if (json_is_object(metadata))
        *out = json_incref(metadata);
    json_decref(document);
    return rc;
}

static int check_name(const struct name_status *status, const char *run, const char *name,
                      struct error *err)
{
    if (status->is_tag)
        return error_set(err, ERROR_BAD_REQUEST,
                         "'%s' is a tag of run '%s', and nothing is written through a tag; "
                         "use a version's own name",
                         name, run);
    return 0;
}

/* Publishing starts again if the committed version has changed since, so this holds until then. */
static int check_precondition(const struct name_status *status, const char *name,
                              const struct commit_options *options, struct error *err)
{
    const char *id = status->committed.seq ? status->committed.id : NULL;

    return precondition_check(options->precondition, id, "committed version", name, err);
}

static int check_untagged(const struct name_status *status, struct error *err)
{
    if (status->tag[0])
        return error_set_code(err, CODE_TAGGED,
                              "version '%s' has the tag '%s', so it cannot be replaced; move or "
                              "delete the tag, or use another name",
                              status->committed.name, status->tag);
    return 0;
}

int commit_precheck(struct store *store, const char *run, const char *version,
                    const struct commit_options *options, struct error *err)
{
    struct layout *layout = NULL;
    struct name_status status;

    if (index_commit_status(store->index, run, version, "", NULL, &status, err) < 0 ||
        check_name(&status, run, version, err) < 0 ||
        check_precondition(&status, version, options, err) < 0 ||
        (options->replace && check_untagged(&status, err) < 0) ||
        (options->layout &&
         documents_load_layout(store, run, options->layout, NULL, &layout, err) < 0))
        return -1;
    layout_free(layout);
    return 0;
}

static int load_status(struct commit *commit, bool with_files, struct error *err)
{
    if (index_commit_status(commit->store->index, commit->run, commit->name, commit->attempt,
                            with_files ? &commit->arena : NULL, &commit->status, err) < 0 ||
        check_name(&commit->status, commit->run, commit->name, err) < 0)
        return -1;
    return check_precondition(&commit->status, commit->name, commit->options, err);
}

/* A commit may follow a long upload, so it waits for memory as long as it takes. */
static struct account new_account(const struct commit *commit)
{
    return (struct account){.budget = commit->store->budget, .insists = true};
}

/* Lists the files of the row that is being committed. */
static int list_files(void *context, struct error *err)
{
    struct commit *commit = context;
    int rc = commit->staged
                 ? index_files_list(commit->store->index, commit->staged->seq, &commit->arena,
                                    &commit->staged_files, &commit->staged_count, err)
                 : load_status(commit, true, err);

    if (rc < 0)
        arena_release(&commit->arena);
    return rc;
}

struct describing {
    struct commit *commit;
    const struct bytes *record; /* NULL for the one that is stored. */
};

static int build_manifest(void *context, struct error *err)
{
    const struct describing *what = context;
    struct store *store = what->commit->store;
    struct commit_result *result = what->commit->result;

    return what->record ? manifest_build(store, &result->row, *what->record, &result->manifest, err)
                        : manifest_load(store, &result->row, &result->manifest, err);
}

static int describe(struct commit *commit, const struct bytes *record, struct error *err)
{
    return account_run(&commit->result->account, build_manifest,
                       &(struct describing){commit, record}, err);
}

/* Only this reply has the warning. It is no refusal, since every rank may commit, each with
 * metadata of its own. */
static int warn_of_unkept_metadata(struct commit *commit, struct error *err)
{
    json_t *manifest = commit->result->manifest;

    if (json_object_size(commit->metadata) == 0 ||
        json_equal(commit->metadata, json_object_get(manifest, "metadata")))
        return 0;
    json_t *warning = json_pack("{s:s, s:s}", "code", "metadata_not_kept", "detail",
                                "the version was already committed with other metadata, which it "
                                "keeps; to add numbers to a committed version, PUT its scores");

    return json_array_append_new(json_object_get(manifest, "warnings"), warning) < 0
               ? error_no_memory(err)
               : 0;
}

static int reply_committed(struct commit *commit, struct error *err)
{
    if (storage_confirm(commit->store->storage, err) < 0)
        return -1;
    commit->result->row = commit->status.committed;
    return describe(commit, NULL, err) < 0 ? -1 : warn_of_unkept_metadata(commit, err);
}

static int reply_dry_run(struct commit *commit, const struct version_row *row,
                         const struct publication *publication, struct error *err)
{
    struct commit_result *result = commit->result;

    result->row = *row;
    result->row.tensor_count = publication->tensor_count;
    if (describe(commit, &publication->record, err) < 0)
        return -1;
    json_put(&result->manifest, "dry_run", json_true());
    return result->manifest ? 0 : error_no_memory(err);
}

static int publish(struct commit *commit, struct proof *proof, struct account *proof_account,
                   const struct publication *publication, struct error *err)
{
    struct commit_result *result = commit->result;
    struct error trouble;
    int rc;

    if (index_commit_publish(commit->store->index, publication, &result->row, err) < 0)
        return -1;
    commit->again = result->row.seq == 0;
    if (commit->again)
        return 0;
    soundness_witness(commit->store->storage);
    result->created = true;
    metrics_add(COUNTER_COMMITS, 1);
    /* The cache takes over the model's charge, and may give it up for what follows. */
    account_release(proof_account);
    if (proof->model)
        model_keep(commit->store, proof->model);
    model_close(proof->model);
    proof->model = NULL;
    rc = describe(commit, &publication->record, err);
    if (retention_apply(commit->store, commit->run, &trouble) < 0)
        log_message(LOG_WARN, "retention of run '%s' will be tried again: %s", commit->run,
                    trouble.message);
    return rc;
}

/* Whether the committed version has exactly the record that this proof would give it. */
static int is_recorded_alike(struct commit *commit, const struct proof *proof, bool *out,
                             struct error *err)
{
    struct buffer record = {0};
    int rc = index_version_record(commit->store->index, commit->status.committed.seq, &record, err);

    *out = rc == 0 && record.size == proof->record.size &&
           memcmp(record.data, proof->record.data, record.size) == 0;
    buffer_release(&record);
    return rc;
}

static int check_latest(const struct commit *commit, struct error *err)
{
    const char *wanted = commit->options->if_latest;
    const char *latest = commit->status.latest_id[0] ? commit->status.latest_id : "none";

    if (!wanted || strcasecmp(wanted, latest) == 0 ||
        (*wanted && strcasecmp(wanted, commit->status.newest_id) == 0))
        return 0;
    return error_set_code(err, CODE_LATEST_MOVED,
                          "the latest commit of run '%s' is %s, not %s as if_latest= expects; "
                          "version '%s' stays open",
                          commit->run, latest, wanted, commit->name);
}

/* `repeats` says that these are the committed version's own files, sent again. */
static int prove_and_publish(struct commit *commit, const struct version_row *row,
                             const struct file_row *files, size_t count, bool repeats,
                             struct error *err)
{
    uint8_t random[VERSION_ID_DIGITS / 2];
    char id[VERSION_ID_SIZE];
    struct account account = new_account(commit);
    struct proof proof = {0};
    struct proof_request request = {
        .store = commit->store,
        .account = &account,
        .run = commit->run,
        .options = commit->options,
        .metadata = commit->metadata,
        .rows = files,
        .row_count = count,
        .staged = commit->staged != NULL,
        .id = id,
    };
    struct publication publication = {
        .row = row,
        .replaces = commit->status.committed.seq,
        .latest_id = commit->options->if_latest ? commit->status.latest_id : NULL,
        .id = id,
    };
    int rc = -1;

    if (random_fill(random, sizeof random, err) < 0)
        return -1;
    hex_encode(random, sizeof random, id);
    if (proof_run(&request, &proof, err) < 0) {
        commit->keep_files = err->kind == ERROR_CONFLICT || err->kind == ERROR_NOT_FOUND ||
                             err->kind == ERROR_TOO_LARGE;
        if (err->kind == ERROR_CONFLICT)
            commit->result->missing_ranks = json_incref(proof.missing_ranks);
        goto out;
    }
    if (repeats && is_recorded_alike(commit, &proof, &repeats, err) < 0)
        goto out;
    publication.record = (struct bytes){proof.record.data, proof.record.size};
    publication.tensor_count = proof.tensor_count;
    publication.incremental = proof.incremental;
    publication.weightless = weightless_judge(files, count, proof.model, proof.tensor_count);
    if (repeats)
        rc = reply_committed(commit, err);
    else if (check_latest(commit, err) < 0)
        commit->keep_files = true;
    else if (commit->options->dry_run)
        rc = reply_dry_run(commit, row, &publication, err);
    else
        rc = publish(commit, &proof, &account, &publication, err);
out:
    proof_release(&proof);
    account_release(&account);
    return rc;
}

static int refuse_committed(const struct commit *commit, struct error *err)
{
    return error_set_code(err, CODE_ALREADY_COMMITTED,
                          "version '%s' is already committed with other files, and never changes; "
                          "use another name, or say replace=true",
                          commit->name);
}

/* There is no open attempt of that name: it may have been committed, by this caller or another. */
static int answer_without_attempt(struct commit *commit, struct error *err)
{
    const struct name_status *status = &commit->status;
    const struct commit_options *options = commit->options;
    bool own = strcmp(status->committed.attempt, commit->attempt) == 0;

    if (status->committed.seq &&
        (own || (!options->attempt && !(options->replace && status->other.seq))))
        return reply_committed(commit, err);
    if (status->other.seq && !options->attempt)
        return error_set_code(err, CODE_ATTEMPT_REQUIRED,
                              "the files of version '%s' were uploaded under an attempt; "
                              "name it, as in attempt=%s",
                              commit->name, status->other.attempt);
    if (status->committed.seq || status->other.seq)
        return error_set_code(
            err, CODE_OTHER_ATTEMPT, "version '%s' has no files of attempt '%s'; %s", commit->name,
            commit->attempt,
            status->committed.seq ? "another attempt was committed, which drops the rest"
                                  : "give the uploads the same attempt= as the commit");
    return error_set(err, ERROR_NOT_FOUND,
                     "run '%s' has no version '%s'; upload its files before committing it",
                     commit->run, commit->name);
}

/* A proof reads without a lease, and fails if its files are taken away meanwhile. */
static void notice_change(struct commit *commit)
{
    const struct version_row *then = &commit->status.open;
    struct version_row now;
    struct error err;

    if (index_version_get(commit->store->index, then->seq, &now, &err) < 0)
        commit->again = err.kind == ERROR_NOT_FOUND;
    else
        commit->again = now.state != then->state;
}

static int commit_under_lock(struct commit *commit, struct error *err)
{
    const struct name_status *status = &commit->status;

    if (account_run(&commit->result->account, list_files, commit, err) < 0)
        return -1;
    if (!status->open.seq)
        return answer_without_attempt(commit, err);
    if (status->committed.seq && !commit->options->replace)
        return refuse_committed(commit, err);
    if (check_untagged(status, err) < 0)
        return -1;
    if (prove_and_publish(commit, &status->open, status->files, status->file_count, false, err) ==
        0)
        return 0;
    if (!commit->result->created)
        notice_change(commit);
    return -1;
}

static int try_open(struct commit *commit, struct error *err)
{
    struct keyed_hold hold;
    int64_t seq;
    int rc;

    if (load_status(commit, false, err) < 0)
        return -1;
    if (!commit->status.open.seq)
        return answer_without_attempt(commit, err);
    /* The ranks of a job commit together, and only the first should build the model. */
    seq = commit->status.open.seq;
    keyed_lock_acquire(commit->store->commits, &seq, sizeof seq, &hold);
    rc = commit_under_lock(commit, err);
    keyed_lock_release(commit->store->commits, &hold);
    return rc;
}

static int has_same_files(struct commit *commit, bool *out, struct error *err)
{
    const struct file_row *files = commit->staged_files;
    size_t count = commit->staged_count;
    struct file_row *others;
    size_t other_count;

    if (index_files_list(commit->store->index, commit->status.committed.seq, &commit->arena,
                         &others, &other_count, err) < 0)
        return -1;
    *out = count == other_count;
    for (size_t i = 0; *out && i < count; i++)
        *out = strcmp(files[i].path, others[i].path) == 0 &&
               digest_equal(&files[i].digest, &others[i].digest);
    return 0;
}

static int try_staged(struct commit *commit, struct error *err)
{
    const struct version_row *staged = commit->staged;
    const struct name_status *status = &commit->status;
    bool same = false;

    if (load_status(commit, false, err) < 0 ||
        account_run(&commit->result->account, list_files, commit, err) < 0 ||
        (status->committed.seq && has_same_files(commit, &same, err) < 0))
        return -1;
    if (same && !commit->options->replace)
        return reply_committed(commit, err);
    if (status->committed.seq && !commit->options->replace) {
        /* A new attempt may wait under a committed name for its replace=true. */
        commit->keep_files =
            *commit->attempt && strcmp(commit->attempt, status->committed.attempt) != 0;
        return refuse_committed(commit, err);
    }
    if (check_untagged(status, err) < 0)
        return -1;
    return prove_and_publish(commit, staged, commit->staged_files, commit->staged_count, same, err);
}

static int keep_trying(struct commit *commit, struct error *err)
{
    for (int i = 0; i < TRIES; i++) {
        int rc;

        commit_result_release(commit->result);
        commit->result->account = new_account(commit);
        commit->again = commit->keep_files = false;
        rc = commit->staged ? try_staged(commit, err) : try_open(commit, err);
        arena_release(&commit->arena);
        if (!commit->again)
            return rc;
    }
    return error_set_code(err, CODE_VERSION_CHANGING,
                          "version '%s' kept changing while it was being committed; "
                          "commit again when its uploads have ended",
                          commit->name);
}

int commit_open(struct store *store, const char *run, const char *version,
                const struct commit_options *options, struct commit_result *result,
                struct error *err)
{
    struct commit commit = {.store = store,
                            .options = options,
                            .run = run,
                            .name = version,
                            .attempt = options->attempt ? options->attempt : "",
                            .result = result};
    int rc;

    /* If this fails too, the files that it concerns still count as arriving. */
    (void)cleanup_queue_retry(store, err);
    if (names_check("version", version, err) < 0 ||
        parse_metadata(options->body, &commit.metadata, err) < 0)
        return -1;
    rc = keep_trying(&commit, err);
    json_decref(commit.metadata);
    return rc;
}

/* `err` holds why the staged files could not be committed by themselves. */
static int keep_staged_files(struct commit *commit, const struct version_row *staged,
                             struct error *err)
{
    struct error cause = *err;
    struct reopen_result kept;

    if (index_commit_reopen(commit->store->index, staged, commit->options->replace, &kept, err) < 0)
        return -1;
    if (kept.outcome == REOPENED_JOINED && kept.gained) {
        commit->staged = NULL;
        return keep_trying(commit, err);
    }
    if (kept.outcome == REFUSED_CLASH || kept.outcome == REFUSED_APART)
        return error_set_code(err, CODE_MIXED_ATTEMPTS,
                              "these files were not kept, as the open version '%s' has %s %.200s, "
                              "perhaps from another save; DELETE the version, or give each save's "
                              "uploads one attempt=ID. By themselves they fail to commit: %.500s",
                              commit->name,
                              kept.outcome == REFUSED_CLASH ? "other bytes for" : "weights such as",
                              kept.path, cause.message);
    *err = cause;
    return -1;
}

int commit_staged(struct store *store, int64_t staged, const struct commit_options *options,
                  struct commit_result *result, struct error *err)
{
    struct version_row row;
    struct commit commit = {.store = store,
                            .options = options,
                            .run = row.run,
                            .name = row.name,
                            .attempt = row.attempt,
                            .staged = &row,
                            .result = result};
    int rc;

    if (index_version_get(store->index, staged, &row, err) < 0)
        return -1;
    if (row.state != VERSION_STAGED)
        return error_set(err, ERROR_CONFLICT,
                         "version '%s' was deleted while it was uploaded; send it again", row.name);
    if (parse_metadata(options->body, &commit.metadata, err) < 0)
        return -1;
    rc = keep_trying(&commit, err);
    if (rc < 0 && commit.keep_files && !options->dry_run)
        rc = keep_staged_files(&commit, &row, err);
    json_decref(commit.metadata);
    return rc;
}
