#include "checkpoint/commit/model_proof.h"

#include "checkpoint/commit/arrival.h"
#include "checkpoint/commit/counters.h"
#include "checkpoint/commit/distcp_proof.h"
#include "checkpoint/commit/findings.h"
#include "checkpoint/commit/ranks.h"
#include "checkpoint/commit/shards.h"
#include "checkpoint/commit/values.h"
#include "checkpoint/commit/zero_proof.h"
#include "checkpoint/model/judge.h"
#include "checkpoint/survey/mindformers.h"

int model_proof_repeat_warnings(const struct file_record *record, struct warnings *warnings,
                                struct error *err)
{
    for (size_t i = 0; i < record->warning_count; i++) {
        if (warnings_add(warnings, err, record->warnings[i].key, "%s", record->warnings[i].value) <
            0)
            return -1;
    }
    return 0;
}

/* What the files of a model go into, one after the other. */
struct file_sinks {
    struct model_builder builder;
    struct counters counters;
    bool *counted; /* For each file: whether it has a counter. */
    struct values values;
};

static int take_file(const struct model_task *task, const struct source_layout *layout,
                     size_t place, struct model_source *source, struct file_sinks *sinks,
                     struct arena *arena, struct error *err)
{
    const struct candidate_file *file = &task->candidate->files[place];
    struct file_record *record;
    int rc = -1;

    if (file_record_load(task->store->index, file->row->seq, &record, err) < 0)
        return error_wrap(err, "%s", source->path);
    task->repeated[file->row - task->survey->in->files] = task->warnings != NULL;
    if (model_proof_repeat_warnings(record, task->warnings, err) == 0 &&
        (!file->index || shards_check(file, record, task->options->allow_missing_tensors, arena,
                                      source, task->warnings, err) == 0) &&
        counters_check(&sinks->counters, source->path, record, &sinks->counted[place], err) == 0 &&
        source_layout_extend(layout, sinks->builder.layout, source, record, err) == 0 &&
        model_builder_add(&sinks->builder, source, file->row->seq, record, err) == 0)
        rc = values_collect(&sinks->values, sinks->builder.layout, source, record, err);
    file_record_free(record);
    return rc;
}

static int build(const struct model_task *task, const struct job *job,
                 const struct source_layout *layout, struct model_builder *builder,
                 struct model_findings *findings, struct model_proof *out, struct error *err)
{
    struct model_options options = {
        .identity = task->identity,
        .store = task->store,
        .rows = job->in->files,
        .row_count = job->in->file_count,
        .reading = task->staged && task->options->dry_run ? MODEL_READ_NOTHING : MODEL_READ,
        .allow_missing_tensors = task->options->allow_missing_tensors,
        .allow_equal_slices = task->options->allow_equal_slices,
    };

    if (model_builder_fit(builder, task->options->ranks, err) < 0 ||
        ranks_list_missing(job, layout_rank_count(builder->layout), &out->missing_ranks, err) < 0 ||
        ranks_check_stages(job, builder->layout, err) < 0 ||
        model_build(builder, &options, &out->model, findings, err) < 0 ||
        model_check_source(out->model, err) < 0) {
        if (err->kind == ERROR_CONFLICT && !task->candidate->ranked && !layout->assumed)
            error_prefix(err, "%s has no rank_N folder or ?rank=N, so it counts as rank 0",
                         candidate_path(task->candidate));
        return -1;
    }
    return ranks_check_model(job, out->model, &out->missing_ranks, err);
}

/* Files under one attempt, or from one request, are of one save. Where each rank holds the whole
 * model, two saves show as copies that differ. */
static bool may_mix_saves(const struct model_task *task, const struct model *model)
{
    return task->candidate->ranked && !task->staged && !task->options->attempt &&
           !task->options->allow_late_ranks && !ranks_each_hold_all(model);
}

static int store_layout(const struct layout *layout, struct arena *arena, struct bytes *out,
                        struct error *err)
{
    struct buffer stored = {0};

    if (layout_serialize(layout, &stored, err) == 0)
        *out = (struct bytes){arena_copy(arena, stored.data, stored.size, err), stored.size};
    buffer_release(&stored);
    return out->data ? 0 : -1;
}

static int prove_tensors(const struct model_task *task, const struct job *job,
                         struct source_layout *layout, struct model_source *sources,
                         struct arena *arena, struct model_proof *out, struct error *err)
{
    struct file_sinks sinks = {
        .builder = {.layout = layout->layout,
                    .of_shards = survey_is_numbered_shards(task->candidate)},
        .counted = arena_alloc(arena, task->candidate->file_count, sizeof(bool), err),
    };
    struct model_findings findings;
    int rc = -1;

    layout->layout = NULL;
    if (!sinks.counted)
        goto out;
    for (size_t i = 0; i < task->candidate->file_count; i++) {
        if (take_file(task, layout, i, &sources[i], &sinks, arena, err) < 0)
            goto out;
    }
    if (build(task, job, layout, &sinks.builder, &findings, out, err) < 0 ||
        (may_mix_saves(task, out->model) &&
         arrival_check(task->candidate, sinks.counted, err) < 0) ||
        findings_judge(out->model, &findings, layout, &out->record.readiness, task->warnings, err) <
            0 ||
        values_finish(&sinks.values, task->warnings, &out->values, err) < 0 ||
        store_layout(out->model->layout, arena, &out->record.layout, err) < 0)
        goto out;
    out->record.fingerprint = findings.fingerprint;
    out->record.examined = findings.unread.count == 0 && !findings.bytes_differ;
    out->record.tensor_count = out->model->tensor_count;
    out->incremental = findings.incremental.count > 0;
    rc = 0;
out:
    model_builder_release(&sinks.builder);
    counters_release(&sinks.counters);
    values_release(&sinks.values);
    return rc;
}

static bool has_unverified_file(const struct candidate *candidate)
{
    for (size_t i = 0; i < candidate->file_count; i++) {
        if (file_kind_from_name(candidate->files[i].row->format) == FILE_KIND_UNVERIFIED)
            return true;
    }
    return false;
}

/* No tensor of such a file can be seen, so only the presence of every rank shows the model whole.
 */
static int prove_unverified(const struct job *job, const struct layout *layout,
                            struct model_proof *out, struct error *err)
{
    uint32_t ranks = layout_rank_count(layout);

    out->record.readiness = MODEL_UNVERIFIED;
    if (job->options->ranks || ranks == 0)
        return 0;
    return ranks_check(job, ranks, &out->missing_ranks, err);
}

static struct model_source *start_record(const struct model_task *task, struct arena *arena,
                                         struct model_record *out, struct error *err)
{
    const struct candidate *candidate = task->candidate;
    struct model_source *sources = arena_alloc(arena, candidate->file_count, sizeof *sources, err);

    for (size_t i = 0; sources && i < candidate->file_count; i++)
        sources[i] = (struct model_source){.path = candidate->files[i].row->path,
                                           .rank = ranks_of_file(candidate, i)};
    *out = (struct model_record){
        .name = candidate->name,
        .sources = sources,
        .source_count = candidate->file_count,
        .ranked = candidate->ranked,
        .module = candidate->module,
        .job_ranks = task->options->ranks,
        .allow_missing_tensors = task->options->allow_missing_tensors,
        .allow_equal_slices = task->options->allow_equal_slices,
    };
    return sources;
}

static int prove(const struct model_task *task, struct source_layout *layout, struct arena *arena,
                 struct model_proof *out, struct error *err)
{
    const struct commit_options *options = task->options;
    struct job job = {task->survey->in, task->candidate, options, task->warnings, NULL, NULL};
    struct model_source *sources;

    if (!options->layout &&
        mindformers_read(job.in, task->candidate, &layout->layout, &layout->found_in, err) < 0)
        return -1;
    job.mindformers = layout->layout;
    job.metadata = layout->found_in;
    if ((options->ranks && ranks_check(&job, options->ranks, &out->missing_ranks, err) < 0) ||
        (!layout->layout &&
         source_layout_find(task->store, task->run, task->survey, task->candidate, options, layout,
                            task->warnings, err) < 0) ||
        !(sources = start_record(task, arena, &out->record, err)))
        return -1;
    if (has_unverified_file(task->candidate))
        return prove_unverified(&job, layout->layout, out, err);
    return prove_tensors(task, &job, layout, sources, arena, out, err);
}

int model_proof_run(const struct model_task *task, struct arena *arena, struct model_proof *out,
                    struct error *err)
{
    struct source_layout layout = {0};
    int rc;

    if (task->candidate->kind == CANDIDATE_DISTCP)
        return distcp_proof_run(task, arena, out, err);
    if (task->candidate->kind == CANDIDATE_ZERO)
        return zero_proof_run(task, arena, out, err);
    rc = survey_check_names(task->survey, task->candidate, task->warnings, err);
    if (rc < 0 || task->candidate->file_count == 0)
        return rc;
    rc = prove(task, &layout, arena, out, err);
    if (rc == 0 && !(out->source = source_layout_json(
                         out->model ? out->model->layout : NULL, layout.name,
                         layout.assumed ? NULL : layout.found_in, task->candidate->file_count)))
        rc = error_no_memory(err);
    source_layout_release(&layout);
    return rc;
}

void model_proof_release(struct model_proof *proof)
{
    model_close(proof->model);
    json_decref(proof->values);
    json_decref(proof->source);
    json_decref(proof->missing_ranks);
}

bool model_proof_blames_files(const struct error *err)
{
    return err->kind == ERROR_CONFLICT || err->kind == ERROR_BAD_FORMAT ||
           err->kind == ERROR_IMPOSSIBLE;
}

void model_proof_list_missing(const struct survey_input *in, struct candidate *candidate,
                              const struct commit_options *options, json_t **out)
{
    struct candidate none = {0};
    struct job job = {.in = in, .files = candidate ? candidate : &none, .options = options};
    struct layout *layout = NULL;
    struct error ignored;

    if (!candidate || options->layout ||
        mindformers_read(in, candidate, &layout, &job.metadata, &ignored) == 0) {
        job.mindformers = layout;
        (void)ranks_list_missing(&job, options->ranks, out, &ignored);
    }
    layout_free(layout);
}
