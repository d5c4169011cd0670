#include "checkpoint/commit/proof.h"

#include "base/json.h"
#include "checkpoint/commit/model_proof.h"
#include "checkpoint/commit/ranks.h"
#include "checkpoint/commit/unfinished.h"
#include "checkpoint/survey/recording.h"
#include "checkpoint/survey/stored_input.h"

/* What the proofs of a version's models add up to. */
struct proving {
    const struct proof_request *request;
    struct survey_input input;
    struct survey survey;
    struct warnings warnings;
    bool *repeated; /* For each file: whether its own warnings are among those. */
    struct version_record record;
    const struct candidate **proven; /* For each model of the record. */
    json_t *values, *source;         /* Of the main model. */
    struct arena arena;
};

static int prepare_input(struct proving *proving, struct error *err)
{
    const struct proof_request *request = proving->request;
    const struct commit_options *options = request->options;
    struct file_row *whole = arena_alloc(&proving->arena, request->row_count, sizeof *whole, err);
    size_t count = 0;

    proving->repeated = arena_alloc(&proving->arena, request->row_count, sizeof(bool), err);
    if (!whole || !proving->repeated)
        return -1;
    for (size_t i = 0; i < request->row_count; i++) {
        if (request->rows[i].state == FILE_WHOLE)
            whole[count++] = request->rows[i];
    }
    proving->input = stored_input(request->store, whole, count);
    proving->input.glob = options->files;
    proving->input.expects_ranks = options->layout || options->ranks;
    proving->input.allows_missing = options->allow_missing_tensors;
    return 0;
}

/* A rank that commits while others still upload also learns which are missing. */
static int refuse_unfinished(struct proving *proving, struct proof *out)
{
    const struct commit_options *options = proving->request->options;
    const struct survey *survey = &proving->survey;
    struct error ignored;

    if (options->ranks && survey_run(&proving->input, &proving->survey, NULL, &ignored) == 0 &&
        (survey->count == 0 || survey->has_main || survey->candidates->pickled))
        model_proof_list_missing(&proving->input, survey->has_main ? survey->candidates : NULL,
                                 options, &out->missing_ranks);
    return -1;
}

static int check_without_models(struct proving *proving, struct proof *out, struct error *err)
{
    const struct proof_request *request = proving->request;
    const struct candidate none = {0};
    const struct job job = {.in = &proving->input, .files = &none, .options = request->options};

    if (request->options->ranks &&
        ranks_check(&job, request->options->ranks, &out->missing_ranks, err) < 0)
        return -1;
    if (request->row_count == 0 || request->options->layout)
        return error_set_code(err, CODE_INCOMPLETE,
                              "the version has no %sfiles yet; upload them and commit again",
                              request->row_count ? "weights " : "");
    return 0;
}

static bool has_job(const struct survey *survey)
{
    for (size_t i = 0; i < survey->count; i++) {
        if (survey->candidates[i].chosen && survey->candidates[i].ranked)
            return true;
    }
    return false;
}

/* layout= and ranks= speak of the jobs that files= admits or, if there is none, of the main model.
 * Any other job of the version is at least held to the same number of ranks. */
static struct commit_options options_for(const struct proving *proving,
                                         const struct candidate *candidate, bool is_meant)
{
    struct commit_options options = *proving->request->options;

    if (candidate->ranked ? candidate->chosen : is_meant && !has_job(&proving->survey))
        return options;
    options.layout = NULL;
    options.ranks = candidate->ranked ? options.ranks : 0;
    return options;
}

static void take_model(struct proving *proving, const struct candidate *candidate, bool is_main,
                       struct model_proof *proven, struct proof *out)
{
    struct version_record *record = &proving->record;

    proving->proven[record->model_count] = candidate;
    record->models[record->model_count++] = proven->record;
    out->incremental |= proven->incremental;
    if (is_main || !record->has_main)
        out->tensor_count += proven->record.tensor_count;
    if (!is_main)
        return;
    record->has_main = true;
    out->model = proven->model ? model_retain(proven->model) : NULL;
    proving->values = json_incref(proven->values);
    proving->source = json_incref(proven->source);
}

static int prove_candidate(struct proving *proving, struct candidate *candidate, struct proof *out,
                           struct error *err)
{
    const struct survey *survey = &proving->survey;
    bool is_main = survey->has_main && candidate == survey->candidates;
    bool is_meant = is_main || (!survey->has_main && candidate->chosen && !candidate->pickled);
    struct commit_options options = options_for(proving, candidate, is_meant);
    struct model_task task = {
        .store = proving->request->store,
        .run = proving->request->run,
        .survey = &proving->survey,
        .candidate = candidate,
        .options = &options,
        .staged = proving->request->staged,
        .identity = model_identity(proving->request->id, is_main ? NULL : candidate->name, NULL),
        .warnings = candidate->chosen ? &proving->warnings : NULL,
        .repeated = proving->repeated,
    };
    struct model_proof proven = {0};
    int rc = model_proof_run(&task, &proving->arena, &proven, err);

    /* A pickle that makes no model is still kept, unless the commit speaks of it or it lacks a
     * shard. */
    if (rc < 0 && candidate->pickled && !options.files && err->code != CODE_MISSING_FILES)
        is_meant = false;
    is_meant |= candidate->chosen && (options.layout || options.ranks);
    if (rc == 0 && proven.record.source_count > 0)
        take_model(proving, candidate, is_main, &proven, out);
    else if (rc < 0 && is_meant)
        out->missing_ranks = json_incref(proven.missing_ranks);
    else if (rc < 0 && (model_proof_blames_files(err) ||
                        (candidate->pickled && err->kind == ERROR_TOO_LARGE)))
        rc = warnings_add(task.warnings, err, "file_not_used",
                          "%s and the files with it are kept, but make no model: %s",
                          candidate_path(candidate), err->message);
    model_proof_release(&proven);
    return rc;
}

static int repeat_other_warnings(struct proving *proving, struct error *err)
{
    for (size_t i = 0; i < proving->input.file_count; i++) {
        const struct file_row *file = &proving->input.files[i];
        struct file_record *record;
        int rc;

        if (proving->repeated[i])
            continue;
        if (file_record_load(proving->request->store->index, file->seq, &record, err) < 0)
            return error_wrap(err, "%s", file->path);
        rc = model_proof_repeat_warnings(record, &proving->warnings, err);
        file_record_free(record);
        if (rc < 0)
            return -1;
    }
    return 0;
}

static int write_record(struct proving *proving, struct buffer *out, struct error *err)
{
    json_t *metadata = proving->request->metadata, *fields = json_object();
    struct buffer text = {0};
    int rc;

    json_put(&fields, "metadata", metadata ? json_incref(metadata) : json_object());
    json_put(&fields, "values", proving->values ? json_incref(proving->values) : json_object());
    json_put(&fields, "warnings", warnings_json(&proving->warnings));
    json_put(&fields, "source",
             proving->source ? json_incref(proving->source)
                             : source_layout_json(NULL, NULL, NULL, 0));
    rc = json_append(&text, fields, err);
    json_decref(fields);
    proving->record.manifest_fields = (struct bytes){text.data, text.size};
    if (rc == 0)
        rc = version_record_encode(&proving->record, out, err);
    buffer_release(&text);
    return rc;
}

/* Pickles beside the main model do not show that a job's weights have arrived. */
static bool has_models(const struct proving *proving)
{
    for (size_t i = 0; i < proving->record.model_count; i++) {
        if (!proving->proven[i]->pickled)
            return true;
    }
    return proving->record.has_main;
}

static int prove(struct proving *proving, struct proof *out, struct error *err)
{
    const struct proof_request *request = proving->request;
    struct version_record *record = &proving->record;
    struct survey *survey = &proving->survey;

    if (prepare_input(proving, err) < 0 ||
        (request->options->git_left_out &&
         warnings_add(&proving->warnings, err, "git_left_out",
                      "the tar's .git folders were not stored, since they may hold credentials; "
                      "tar --exclude=.git saves sending them") < 0))
        return -1;
    if (unfinished_check(&proving->input, request->rows, request->row_count,
                         request->options->allow_missing_ranks, &proving->warnings, err) < 0)
        return refuse_unfinished(proving, out);
    if (survey_run(&proving->input, survey, &proving->warnings, err) < 0)
        return -1;
    record->models = arena_alloc(&proving->arena, survey->count, sizeof *record->models, err);
    proving->proven = arena_alloc(&proving->arena, survey->count, sizeof(struct candidate *), err);
    if (!record->models || !proving->proven)
        return -1;
    for (size_t i = 0; i < survey->count; i++) {
        if (prove_candidate(proving, &survey->candidates[i], out, err) < 0)
            return -1;
    }
    if ((!has_models(proving) && check_without_models(proving, out, err) < 0) ||
        repeat_other_warnings(proving, err) < 0 ||
        recording_complete(survey, proving->proven, &proving->arena, record, err) < 0)
        return -1;
    return write_record(proving, &out->record, err);
}

struct proof_task {
    const struct proof_request *request;
    struct proof *out;
};

static int run_once(void *context, struct error *err)
{
    const struct proof_task *task = context;
    struct proving proving = {.request = task->request};
    int rc = prove(&proving, task->out, err);

    if (account_check(err) < 0) {
        proof_release(task->out);
        rc = -1;
    }
    /* The request is sound; it is the stored files that do not fit together. */
    if (rc < 0 && model_proof_blames_files(err))
        err->kind = ERROR_CONFLICT;
    survey_release(&proving.survey);
    warnings_release(&proving.warnings);
    json_decref(proving.values);
    json_decref(proving.source);
    arena_release(&proving.arena);
    return rc;
}

int proof_run(const struct proof_request *request, struct proof *out, struct error *err)
{
    return account_run(request->account, run_once, &(struct proof_task){request, out}, err);
}

void proof_release(struct proof *proof)
{
    buffer_release(&proof->record);
    model_close(proof->model);
    json_decref(proof->missing_ranks);
    *proof = (struct proof){0};
}
