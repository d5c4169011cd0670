#include "checkpoint/commit/proof.h"

#include "base/json.h"
#include "layouts/layout.h"

static struct bytes bytes_of(const struct buffer *buffer)
{
    return (struct bytes){buffer->data, buffer->size};
}

/* Jobs leave a merged model beside the rank files. A layout describes the ranks' files, so it says
 * that those are meant; without one, either could be. */
static int set_aside_repeat(struct proof *proof, struct proof_file *file, const char *tensor,
                            struct error *err)
{
    if (proof->layout_assumed)
        return error_set_code(err, CODE_DUPLICATE_TENSOR,
                              "tensor '%s' is both in the ranks' files and in %s, which has no "
                              "rank; choose one or the other with files=GLOB",
                              tensor, file->source.path);
    file->row = NULL;
    return proof_warn(proof, err, "file_not_used",
                      "%s has no rank and repeats '%s' of the ranks' files; it is kept, but is no "
                      "part of the model",
                      file->source.path, tensor);
}

static int take_file(struct proof *proof, struct proof_file *file, const struct file_record *record,
                     struct error *err)
{
    const char *repeated = file->source.rank == RANK_NONE
                               ? model_builder_find_repeated(&proof->builder, record)
                               : NULL;

    if (repeated)
        return set_aside_repeat(proof, file, repeated, err);
    if ((file->index && proof_check_shard(proof, file, record, err) < 0) ||
        proof_check_step_values(proof, file, record, err) < 0 ||
        proof_extend_layout(proof, file, record, err) < 0 ||
        model_builder_add(&proof->builder, &file->source, file->row->seq, record, err) < 0)
        return -1;
    return proof_collect_values(proof, file, record, err);
}

/* Repeats the file's own warnings and, if it is one of the model's, takes its pieces. */
static int read_record(struct proof *proof, const struct file_row *row, struct proof_file *file,
                       struct error *err)
{
    struct file_record *record;
    int rc;

    if (file_record_load(proof->store->index, row->seq, &record, err) < 0)
        return error_wrap(err, "%s", row->path);
    rc = proof_repeat_warnings(proof, record, err);
    if (rc == 0 && file)
        rc = take_file(proof, file, record, err);
    file_record_free(record);
    return rc;
}

/* Reads each whole file's record once: the first `taken` of `files` for the model. */
static int read_records(struct proof *proof, size_t taken, struct error *err)
{
    bool *done = arena_alloc(&proof->arena, proof->row_count, sizeof *done, err);

    if (!done)
        return -1;
    for (size_t i = 0; i < taken; i++) {
        done[proof->files[i].row - proof->rows] = true;
        if (read_record(proof, proof->files[i].row, &proof->files[i], err) < 0)
            return -1;
    }
    for (size_t i = 0; i < proof->row_count; i++) {
        if (!done[i] && proof->rows[i].state == FILE_WHOLE &&
            read_record(proof, &proof->rows[i], NULL, err) < 0)
            return -1;
    }
    proof_sort_files(proof);
    return 0;
}

static int build_model(struct proof *proof, struct model_findings *findings, struct error *err)
{
    const struct commit_options *options = proof->options;
    struct model_order order = {model_identity(proof->id, NULL), options->allow_missing_tensors};

    if (model_builder_fit(&proof->builder, options->ranks, err) < 0 ||
        proof_list_missing(proof, layout_rank_count(proof->builder.layout), err) < 0 ||
        proof_check_stages(proof, err) < 0 ||
        model_build(&proof->builder, &order, &proof->model, findings, err) < 0) {
        if (err->kind == ERROR_CONFLICT && !proof->ranked && !proof->layout_assumed)
            error_prefix(err, "%s has no rank_N folder or ?rank=N, so it counts as rank 0",
                         proof->files->source.path);
        return -1;
    }
    return proof_check_pytorch_files(proof, err);
}

static int prove_tensors(struct proof *proof, struct version_record *record, struct error *err)
{
    struct model_findings findings;

    if (read_records(proof, proof->file_count, err) < 0 || build_model(proof, &findings, err) < 0 ||
        proof_report_findings(proof, &findings, &record->readiness, err) < 0)
        return -1;
    if (record->readiness == VERSION_UNDECIDED)
        model_mark_undecided(proof->model);
    record->fingerprint = findings.fingerprint;
    proof->incremental = findings.incremental.count > 0;
    return 0;
}

/* No tensor of a locked file can be seen, so only the presence of every rank shows it whole. */
static int prove_locked(struct proof *proof, struct error *err)
{
    uint32_t ranks = layout_rank_count(proof->builder.layout);

    if (!proof->options->ranks && ranks > 0 && proof_check_job(proof, ranks, err) < 0)
        return -1;
    return read_records(proof, 0, err);
}

static int prove_weights(struct proof *proof, struct version_record *record, struct error *err)
{
    bool locked = false;

    if (proof_find_layout(proof, err) < 0)
        return -1;
    if (proof->ranked && !proof->options->ranks &&
        proof_warn(proof, err, "rank_count_unknown",
                   "the commit did not say ranks=N, so nothing shows that every rank's file is "
                   "here") < 0)
        return -1;
    for (size_t i = 0; i < proof->file_count; i++)
        locked |= proof->files[i].locked;
    if (!locked)
        return prove_tensors(proof, record, err);
    record->readiness = VERSION_UNVERIFIED;
    return prove_locked(proof, err);
}

static int write_record(struct proof *proof, struct version_record *record, struct error *err)
{
    const struct layout *layout = proof->model ? proof->model->layout : NULL;
    struct version_source *sources =
        arena_alloc(&proof->arena, proof->file_count, sizeof *sources, err);
    struct buffer stored_layout = {0}, description = {0};
    int rc = -1;

    if (!sources || (layout && layout_serialize(layout, &stored_layout, err) < 0) ||
        proof_describe(proof, layout, &description, err) < 0)
        goto out;
    for (size_t i = 0; i < proof->file_count; i++)
        sources[i] = proof->files[i].source;
    record->sources = sources;
    record->source_count = proof->file_count;
    record->layout = bytes_of(&stored_layout);
    record->job_ranks = proof->options->ranks;
    record->allow_missing_tensors = proof->options->allow_missing_tensors;
    record->description = bytes_of(&description);
    rc = version_record_encode(record, &proof->record, err);
out:
    buffer_release(&stored_layout);
    buffer_release(&description);
    return rc;
}

/* A rank that commits while others still upload also learns which are missing. */
static int fail_unfinished(struct proof *proof)
{
    struct error ignored;

    if (proof->options->ranks && proof_choose_files(proof, &ignored) == 0 &&
        proof_read_mindformers(proof, &ignored) == 0) {
        proof_sort_files(proof);
        (void)proof_list_missing(proof, proof->options->ranks, &ignored);
    }
    return -1;
}

static int take_steps(struct proof *proof, struct error *err)
{
    const struct commit_options *options = proof->options;
    struct version_record record = {.readiness = VERSION_NO_WEIGHTS};

    if (proof_check_uploads(proof, err) < 0)
        return fail_unfinished(proof);
    if (proof_choose_files(proof, err) < 0 || proof_read_mindformers(proof, err) < 0 ||
        proof_apply_indexes(proof, err) < 0)
        return -1;
    proof_sort_files(proof);
    if (proof_check_step_names(proof, err) < 0 ||
        (options->ranks && proof_check_job(proof, options->ranks, err) < 0))
        return -1;
    if (proof->row_count == 0 || (proof->file_count == 0 && options->layout))
        return error_set_code(err, CODE_INCOMPLETE,
                              "the version has no %sfiles yet; upload them and commit again",
                              proof->row_count ? ".ckpt or .safetensors " : "");
    if (proof->file_count ? prove_weights(proof, &record, err) < 0
                          : read_records(proof, 0, err) < 0)
        return -1;
    return write_record(proof, &record, err);
}

int proof_run(struct proof *proof, struct error *err)
{
    proof->warnings = json_array();
    proof->warning_counts = json_object();
    proof->values = json_object();
    if (!proof->warnings || !proof->warning_counts || !proof->values)
        return error_no_memory(err);
    if (take_steps(proof, err) == 0)
        return 0;
    /* The request is sound; it is the stored files that do not fit together. */
    if (err->kind == ERROR_BAD_FORMAT || err->kind == ERROR_IMPOSSIBLE)
        err->kind = ERROR_CONFLICT;
    return -1;
}

void proof_release(struct proof *proof)
{
    proof_release_indexes(proof);
    model_builder_release(&proof->builder);
    layout_free(proof->bystander);
    model_close(proof->model);
    buffer_release(&proof->record);
    for (size_t i = 0; i < STEP_COUNTERS; i++)
        json_decref(proof->steps[i].value);
    json_decref(proof->missing_ranks);
    json_decref(proof->warnings);
    json_decref(proof->warning_counts);
    json_decref(proof->values);
    arena_release(&proof->arena);
    *proof = (struct proof){0};
}
