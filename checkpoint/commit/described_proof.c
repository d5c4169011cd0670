#include "checkpoint/commit/described_proof.h"

#include "base/json.h"
#include "checkpoint/commit/counters.h"
#include "checkpoint/commit/findings.h"
#include "checkpoint/commit/values.h"
#include "checkpoint/model/described.h"

/* What the files of the model go into, one after the other. */
struct described_sinks {
    struct model_builder builder;
    struct counters counters;
    struct values values;
};

/* Notes the scalars that lie in a file, under their described names. */
static int collect_values(struct described_sinks *sinks, size_t file,
                          const struct file_record *record, struct error *err)
{
    size_t count;
    const struct described_use *uses = described_uses(&sinks->builder, file, &count);

    for (size_t i = 0; i < count; i++) {
        const struct described_tensor *tensor =
            &sinks->builder.description->tensors[uses[i].tensor];
        const struct piece *piece = &record->pieces[tensor->pieces[uses[i].piece].piece];

        if (tensor->shape.ndim == 0 && !tensor->of_stretches &&
            values_add(&sinks->values, tensor->name, piece, err) < 0)
            return -1;
    }
    return 0;
}

static int take_file(const struct model_task *task, size_t place, struct model_source *source,
                     struct described_sinks *sinks, struct error *err)
{
    const struct file_row *row = task->candidate->files[place].row;
    struct file_record *record;
    bool counted;
    int rc = -1;

    *source = (struct model_source){.path = row->path};
    if (file_record_load(task->store->index, row->seq, &record, err) < 0)
        return error_wrap(err, "%s", row->path);
    task->repeated[row - task->survey->in->files] = task->warnings != NULL;
    if (model_proof_repeat_warnings(record, task->warnings, err) == 0 &&
        counters_check(&sinks->counters, row->path, record, &counted, err) == 0 &&
        described_add(&sinks->builder, source, row->seq, record, err) == 0)
        rc = collect_values(sinks, place, record, err);
    file_record_free(record);
    return rc;
}

static int prove(const struct model_task *task, const struct description *description,
                 struct described_sinks *sinks, struct arena *arena, struct model_proof *out,
                 struct error *err)
{
    const struct candidate *candidate = task->candidate;
    struct model_source *sources = arena_alloc(arena, candidate->file_count, sizeof *sources, err);
    const struct model_options options = {
        .identity = task->identity, .store = task->store, .reading = MODEL_READ_NOTHING};
    struct model_findings findings;

    if (!sources || described_start(&sinks->builder, description, candidate->file_count, err) < 0)
        return -1;
    for (size_t i = 0; i < candidate->file_count; i++) {
        if (take_file(task, i, &sources[i], sinks, err) < 0)
            return -1;
    }
    if (model_build(&sinks->builder, &options, &out->model, &findings, err) < 0)
        return -1;
    out->record = (struct model_record){
        .name = candidate->name,
        .sources = sources,
        .source_count = candidate->file_count,
        .module = candidate->module,
        .examined = true,
        .fingerprint = findings.fingerprint,
        .tensor_count = out->model->tensor_count,
    };
    if (findings_judge(out->model, &findings, &(struct source_layout){0}, &out->record.readiness,
                       task->warnings, err) < 0 ||
        values_finish(&sinks->values, task->warnings, &out->values, err) < 0)
        return -1;
    return description_encode(description, arena, &out->record.described, err);
}

int described_proof_run(const struct model_task *task, const struct description *description,
                        struct arena *arena, struct model_proof *out, struct error *err)
{
    struct described_sinks sinks = {0};
    int rc;

    if (task->options->layout)
        return error_set_code(
            err, CODE_LAYOUT_MISMATCH,
            "%s says how its tensors are cut, so commit without layout=", description->found_in);
    rc = prove(task, description, &sinks, arena, out, err);
    model_builder_release(&sinks.builder);
    counters_release(&sinks.counters);
    values_release(&sinks.values);
    if (rc < 0)
        return -1;
    out->source = source_layout_json(out->model->layout, NULL, description->found_in,
                                     task->candidate->file_count);
    json_put(&out->source, "kind", json_string(description->kind));
    json_put(&out->source, "ranks", json_integer(description->ranks));
    return out->source ? 0 : error_no_memory(err);
}
