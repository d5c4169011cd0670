#include "checkpoint/commit/ranks.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/mem.h"
#include "checkpoint/survey/mindformers.h"
#include "checkpoint/survey/pytorch.h"

enum { RANKS_SHOWN = 8, RANKS_TEXT_SIZE = 128 };

int64_t ranks_of_file(const struct candidate *candidate, size_t file)
{
    return candidate->ranked ? candidate->files[file].rank : 0;
}

int ranks_list_missing(const struct job *job, uint32_t count, json_t **missing, struct error *err)
{
    bool *present = mem_alloc(count, sizeof *present, err);
    json_t *list;

    if (!present)
        return -1;
    for (size_t i = 0; i < job->files->file_count; i++) {
        int64_t rank = ranks_of_file(job->files, i);

        if (rank != RANK_NONE && rank < count)
            present[rank] = true;
    }
    if (job->mindformers)
        mindformers_mark_ranks(job->in, job->mindformers, job->metadata, present, count);
    list = json_array();
    for (uint32_t rank = 0; rank < count; rank++) {
        if (!present[rank])
            json_push(&list, json_integer(rank));
    }
    free(present);
    if (!list)
        return error_no_memory(err);
    json_decref(*missing);
    *missing = json_array_size(list) ? json_incref(list) : NULL;
    json_decref(list);
    return 0;
}

static const char *ranks_text(const json_t *ranks, char text[RANKS_TEXT_SIZE])
{
    size_t count = json_array_size(ranks);
    int used = snprintf(text, RANKS_TEXT_SIZE, count == 1 ? "rank" : "ranks");

    for (size_t i = 0; i < count && i < RANKS_SHOWN; i++)
        used += snprintf(text + used, (size_t)(RANKS_TEXT_SIZE - used), "%s %" JSON_INTEGER_FORMAT,
                         i ? "," : "", json_integer_value(json_array_get(ranks, i)));
    if (count > RANKS_SHOWN)
        snprintf(text + used, (size_t)(RANKS_TEXT_SIZE - used), " and %zu more",
                 count - RANKS_SHOWN);
    return text;
}

int ranks_check(const struct job *job, uint32_t count, json_t **missing, struct error *err)
{
    const struct candidate *files = job->files;
    char text[RANKS_TEXT_SIZE];

    for (size_t i = 0; i < files->file_count; i++) {
        if (files->files[i].rank >= count)
            return error_set_code(err, CODE_UNEXPECTED_RANK,
                                  "%s is rank %" PRId64 "'s, but the job has %" PRIu32
                                  " ranks, counted from 0; correct ranks=, or DELETE the file",
                                  files->files[i].row->path, files->files[i].rank, count);
    }
    if (ranks_list_missing(job, count, missing, err) < 0)
        return -1;
    if (!*missing)
        return 0;
    ranks_text(*missing, text);
    if (job->options->allow_missing_ranks && files->file_count > 0)
        return warnings_add(job->warnings, err, "ranks_missing",
                            "the version has no file of %s; a tensor that no other rank saved is "
                            "noticed only if the layout names it",
                            text);
    return error_set_code(err, CODE_MISSING_RANKS,
                          "of %" PRIu32 " ranks, %s%s has no weights file of %s; %s", count,
                          files->ranked && *files->home ? "the folder " : "the version",
                          files->ranked ? files->home : "", text,
                          files->ranked ? "commit again when all have uploaded, or say "
                                          "allow_missing=ranks if replicas hold their slices"
                                        : "only .ckpt and .safetensors files count, and their rank "
                                          "comes from a rank_N folder or ?rank=N");
}

/* Rules name no tensors, so nothing else would show that a whole stage is gone. */
int ranks_check_stages(const struct job *job, const struct layout *layout, struct error *err)
{
    uint32_t stages = layout_stage_count(layout), per_stage = layout_rank_count(layout) / stages;
    int64_t next = 0;

    if (stages == 1 || job->options->allow_missing_tensors)
        return 0;
    for (size_t i = 0; i < job->files->file_count; i++) {
        int64_t rank = ranks_of_file(job->files, i);

        next += rank != RANK_NONE && rank / per_stage == next;
    }
    if (next >= stages)
        return 0;
    return error_set_code(err, CODE_MISSING_RANKS,
                          "no rank of pipeline stage %" PRId64 " (ranks %" PRId64 " to %" PRId64
                          ") has uploaded, and no other stage holds its tensors",
                          next, next * per_stage, (next + 1) * per_stage - 1);
}

static int judge_file_counts(const struct model *model, const struct table *counts,
                             struct warnings *warnings, struct error *err)
{
    const char *lonely = NULL;

    for (size_t i = 0; i < model->tensor_count; i++) {
        const struct model_tensor *tensor = &model->tensors[i];
        const char *path = model->files[tensor->files[0]].path;
        size_t count = 0;

        if (!table_get_text(counts, pytorch_file_suffix(path), &count) ||
            count >= model->rank_count)
            continue;
        if (tensor->slice_count > 1)
            return error_set_code(err, CODE_MISSING_FILES,
                                  "only %zu of %" PRIu32 " ranks have a file like %s, which holds "
                                  "slices of '%s'; upload the others or, if they wrote none, "
                                  "commit without ranks=",
                                  count, model->rank_count, path, tensor->tensor.name);
        lonely = path;
    }
    return lonely ? warnings_add(warnings, err, "shard_files_uneven",
                                 "not every rank has a file like %s; if one was lost, its tensors "
                                 "look smaller than they are",
                                 lonely)
                  : 0;
}

int ranks_check_pytorch(const struct job *job, const struct model *model, const json_t *missing,
                        struct error *err)
{
    char text[RANKS_TEXT_SIZE];
    struct table counts = {0};
    int rc = 0;

    if (layout_kind(model->layout) != LAYOUT_DCP || !job->options->ranks)
        return 0;
    if (missing)
        return error_set_code(err, CODE_MISSING_RANKS,
                              "PyTorch records no whole shapes, so nothing shows that other ranks "
                              "hold the slices of %s; upload them or, if they wrote nothing, "
                              "commit without ranks=",
                              ranks_text(missing, text));
    for (size_t i = 0; rc == 0 && i < model->file_count; i++) {
        const char *suffix = pytorch_file_suffix(model->files[i].path);
        size_t count = 0;

        table_get_text(&counts, suffix, &count);
        if (model->files[i].rank != RANK_NONE)
            rc = table_put_text(&counts, suffix, count + 1, err);
    }
    if (rc == 0)
        rc = judge_file_counts(model, &counts, job->warnings, err);
    table_release(&counts);
    return rc;
}
