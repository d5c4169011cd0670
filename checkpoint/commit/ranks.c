/* Whether the ranks that uploaded are the job's. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "checkpoint/commit/proof.h"
#include "layouts/layout.h"

enum { RANKS_SHOWN = 8, RANKS_TEXT_SIZE = 128 };

int proof_list_missing(struct proof *proof, uint32_t count, struct error *err)
{
    bool *present = arena_alloc(&proof->arena, count, sizeof *present, err);
    json_t *list;

    if (!present)
        return -1;
    for (size_t i = 0; i < proof->file_count; i++) {
        int64_t rank = proof->files[i].source.rank;

        if (rank != RANK_NONE && rank < count)
            present[rank] = true;
    }
    if (proof->mindformers && proof_mark_mindformers_ranks(proof, present, count, err) < 0)
        return -1;
    list = json_array();
    for (uint32_t rank = 0; rank < count; rank++) {
        if (!present[rank])
            json_push(&list, json_integer(rank));
    }
    if (!list)
        return error_no_memory(err);
    json_decref(proof->missing_ranks);
    proof->missing_ranks = json_array_size(list) ? json_incref(list) : NULL;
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

int proof_check_job(struct proof *proof, uint32_t ranks, struct error *err)
{
    char text[RANKS_TEXT_SIZE];

    for (size_t i = 0; i < proof->file_count; i++) {
        const struct version_source *source = &proof->files[i].source;

        if (source->rank >= ranks)
            return error_set_code(err, CODE_UNEXPECTED_RANK,
                                  "%s is rank %" PRId64 "'s, but the job has %" PRIu32
                                  " ranks, counted from 0; correct ranks=, or DELETE the file",
                                  source->path, source->rank, ranks);
    }
    if (proof_list_missing(proof, ranks, err) < 0)
        return -1;
    if (!proof->missing_ranks)
        return 0;
    ranks_text(proof->missing_ranks, text);
    if (proof->options->allow_missing_ranks && proof->file_count > 0)
        return proof_warn(proof, err, "ranks_missing",
                          "the version has no file of %s; a tensor that no other rank saved is "
                          "noticed only if the layout names it",
                          text);
    return error_set_code(err, CODE_MISSING_RANKS,
                          "of %" PRIu32 " ranks, the version has no weights file of %s; %s", ranks,
                          text,
                          proof->ranked ? "commit again when all have uploaded, or say "
                                          "allow_missing=ranks if replicas hold their slices"
                                        : "only .ckpt and .safetensors files count, and their rank "
                                          "comes from a rank_N folder or ?rank=N");
}

/* Rules name no tensors, so nothing else would show that a whole stage is gone. */
int proof_check_stages(struct proof *proof, struct error *err)
{
    const struct layout *layout = proof->builder.layout;
    uint32_t stages = layout_stage_count(layout), per_stage = layout_rank_count(layout) / stages;
    int64_t next = 0;

    if (stages == 1 || proof->options->allow_missing_tensors)
        return 0;
    for (size_t i = 0; i < proof->file_count; i++) {
        int64_t rank = proof->files[i].source.rank;

        next += rank != RANK_NONE && rank / per_stage == next;
    }
    if (next >= stages)
        return 0;
    return error_set_code(err, CODE_MISSING_RANKS,
                          "no rank of pipeline stage %" PRId64 " (ranks %" PRId64 " to %" PRId64
                          ") has uploaded, and no other stage holds its tensors",
                          next, next * per_stage, (next + 1) * per_stage - 1);
}

/* What follows "shard-00001-": ranks write the same tensors into files that agree in this. */
static const char *shard_suffix(const char *path)
{
    const char *name = text_base_name(path);

    if (!text_starts_with(name, "shard-"))
        return "";
    name += strlen("shard-");
    return name + strspn(name, "0123456789");
}

static int judge_shard_counts(struct proof *proof, const struct table *counts, struct error *err)
{
    const struct model *model = proof->model;
    const char *lonely = NULL;

    for (size_t i = 0; i < model->tensor_count; i++) {
        const struct model_tensor *tensor = &model->tensors[i];
        const char *path = model->files[tensor->files[0]].path;
        size_t count = 0;

        if (!table_get_text(counts, shard_suffix(path), &count) || count >= model->rank_count)
            continue;
        if (tensor->slice_count > 1)
            return error_set_code(err, CODE_MISSING_FILES,
                                  "only %zu of %" PRIu32 " ranks have a file like %s, which holds "
                                  "slices of '%s'; upload the others or, if they wrote none, "
                                  "commit without ranks=",
                                  count, model->rank_count, path, tensor->tensor.name);
        lonely = path;
    }
    return lonely ? proof_warn(proof, err, "shard_files_uneven",
                               "not every rank has a file like %s; if one was lost, its tensors "
                               "look smaller than they are",
                               lonely)
                  : 0;
}

int proof_check_pytorch_files(struct proof *proof, struct error *err)
{
    const struct model *model = proof->model;
    char text[RANKS_TEXT_SIZE];
    struct table counts = {0};
    int rc = 0;

    if (layout_kind(model->layout) != LAYOUT_DCP || !proof->options->ranks)
        return 0;
    if (proof->missing_ranks)
        return error_set_code(err, CODE_MISSING_RANKS,
                              "PyTorch records no whole shapes, so nothing shows that other ranks "
                              "hold the slices of %s; upload them or, if they wrote nothing, "
                              "commit without ranks=",
                              ranks_text(proof->missing_ranks, text));
    for (size_t i = 0; rc == 0 && i < model->file_count; i++) {
        const char *suffix = shard_suffix(model->files[i].path);
        size_t count = 0;

        table_get_text(&counts, suffix, &count);
        if (model->files[i].rank != RANK_NONE)
            rc = table_put_text(&counts, suffix, count + 1, err);
    }
    if (rc == 0)
        rc = judge_shard_counts(proof, &counts, err);
    table_release(&counts);
    return rc;
}
