#include "checkpoint/commit/ranks.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/mem.h"
#include "checkpoint/survey/hugging_face.h"
#include "checkpoint/survey/mindformers.h"
#include "checkpoint/survey/pytorch.h"

enum { RANKS_SHOWN = 8 };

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
    mem_free(present);
    if (!list)
        return error_no_memory(err);
    json_decref(*missing);
    *missing = json_array_size(list) ? json_incref(list) : NULL;
    json_decref(list);
    return 0;
}

const char *ranks_text(const json_t *ranks, char text[RANKS_TEXT_SIZE])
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
                                        : "only the files of the model count, and their rank "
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

bool ranks_each_hold_all(const struct model *model)
{
    uint32_t present = 0;

    for (size_t i = 0; i < model->file_count && model->files[i].rank != RANK_NONE; i++)
        present += i == 0 || model->files[i].rank != model->files[i - 1].rank;
    for (size_t i = 0; i < model->tensor_count; i++) {
        const struct model_tensor *tensor = &model->tensors[i];

        if (!tensor_is_value(&tensor->tensor) && model->files[tensor->files[0]].rank != RANK_NONE &&
            (tensor->slice_count > 1 || (tensor->slices->copy_count < present && !tensor->other)))
            return false;
    }
    return present > 1;
}

/* Such a layout lists what the job saves, so an absent rank can take no tensor with it unseen. */
static bool names_every_tensor(const struct model *model)
{
    size_t named = 0, count = layout_tensor_count(model->layout);

    for (size_t i = 0; i < model->tensor_count; i++) {
        const struct tensor *tensor = &model->tensors[i].tensor;

        while (named < count && strcmp(layout_tensor_name(model->layout, named), tensor->name) < 0)
            named++;
        if (!tensor_is_value(tensor) &&
            (named == count || strcmp(layout_tensor_name(model->layout, named), tensor->name) != 0))
            return false;
    }
    return count > 0;
}

/* For a commit with no ranks=. */
static int check_unstated_size(const struct job *job, const struct model *model, json_t **missing,
                               struct error *err)
{
    enum layout_kind kind = layout_kind(model->layout);

    if (kind == LAYOUT_DCP)
        return error_set_code(err, CODE_RANKS_REQUIRED,
                              "%s holds slices, and PyTorch records neither the whole shapes nor "
                              "the number of ranks; state the job's size with ranks=N",
                              candidate_path(job->files));
    if (kind == LAYOUT_MINDFORMERS || names_every_tensor(model))
        return 0;
    if (kind != LAYOUT_REPLICATED)
        return ranks_check(job, model->rank_count, missing, err);
    if (ranks_each_hold_all(model) || job->options->allow_missing_ranks)
        return 0;
    return error_set_code(err, CODE_RANKS_REQUIRED,
                          "%s is one rank's file, and other ranks may hold other tensors, as under "
                          "remove_redundancy; state the job's size with ranks=N",
                          candidate_path(job->files));
}

/* A rank's files, which lie together in the model's list. */
struct rank_files {
    const struct model_file *first;
    size_t count;
};

/* The first of a's files whose number b has no file of, or NULL. */
static const char *find_unmatched(struct rank_files a, struct rank_files b)
{
    size_t k = 0;

    for (size_t i = 0; i < a.count; i++) {
        const char *suffix = pytorch_file_suffix(a.first[i].path);

        while (k < b.count && strcmp(pytorch_file_suffix(b.first[k].path), suffix) < 0)
            k++;
        if (k == b.count || strcmp(pytorch_file_suffix(b.first[k].path), suffix) != 0)
            return a.first[i].path;
    }
    return NULL;
}

/* Finds a file that one holder of the tensor has and another, whose rank is *lacking, has not. */
static const char *find_lost_file(const struct model *model, const struct model_tensor *tensor,
                                  const struct rank_files *ranks, int64_t *lacking)
{
    int64_t first = model->files[tensor->files[0]].rank;
    const char *path = NULL;

    for (uint32_t i = 1; !path && i < tensor->slice_count; i++) {
        int64_t other = model->files[tensor->files[tensor->slices[i].first_copy]].rank;

        path = find_unmatched(ranks[first], ranks[other]);
        *lacking = path ? other : first;
        if (!path)
            path = find_unmatched(ranks[other], ranks[first]);
    }
    return path;
}

/* PyTorch puts a tensor into the file of the same number on every rank. So ranks that cut a tensor
 * between them write the same numbers, while those of another pipeline stage need not. */
static int check_pytorch_files(const struct job *job, const struct model *model, struct error *err)
{
    struct rank_files *ranks = mem_alloc(model->rank_count, sizeof *ranks, err);
    const char *path = NULL;
    int64_t lacking = 0;

    if (!ranks)
        return -1;
    for (size_t i = 0; i < model->file_count && model->files[i].rank != RANK_NONE; i++) {
        struct rank_files *own = &ranks[model->files[i].rank];

        if (own->count++ == 0)
            own->first = &model->files[i];
    }
    for (size_t i = 0; !path && i < model->tensor_count; i++) {
        if (i == 0 || model->tensors[i].files != model->tensors[i - 1].files)
            path = find_lost_file(model, &model->tensors[i], ranks, &lacking);
    }
    mem_free(ranks);
    if (!path)
        return 0;
    if (job->options->allow_missing_ranks)
        return warnings_add(job->warnings, err, "shard_files_uneven",
                            "rank %" PRId64
                            " has no file like %s, and is taken to have written none",
                            lacking, path);
    return error_set_code(err, CODE_MISSING_FILES,
                          "rank %" PRId64 " has no file like %s, although the two ranks cut "
                          "tensors between them; upload it or, if that rank wrote none, say "
                          "allow_missing=ranks",
                          lacking, path);
}

/* A name such as "shard-00002-model-00001-of-00003" promises that each of three numbers has a file
 * on some rank. */
static int check_pytorch_numbers(const struct job *job, const struct model *model,
                                 struct error *err)
{
    struct table suffixes = {0};
    struct shard_number shard;
    uint64_t found = 0;
    int rc = 0;

    if (job->options->allow_missing_tensors || !hf_read_shard_number(model->files->path, &shard))
        return 0;
    for (size_t i = 0; rc == 0 && i < model->file_count; i++) {
        const char *suffix = pytorch_file_suffix(model->files[i].path);

        if (!*suffix)
            found = shard.total; /* It was renamed, so the names tell nothing. */
        found += !table_get_text(&suffixes, suffix, NULL);
        rc = table_put_text(&suffixes, suffix, 0, err);
    }
    table_release(&suffixes);
    if (rc < 0 || found >= shard.total)
        return rc;
    return error_set_code(err, CODE_MISSING_FILES,
                          "%s promises %" PRIu64 " file numbers, but the ranks have only %" PRIu64
                          " between them; upload the other files, or say allow_missing=tensors",
                          model->files->path, shard.total, found);
}

/* PyTorch records no whole shapes, so a tensor that lost its last slice merely looks smaller. */
static int check_pytorch(const struct job *job, const struct model *model, const json_t *missing,
                         struct error *err)
{
    json_t *last = json_array_get(missing, json_array_size(missing) - 1);
    char text[RANKS_TEXT_SIZE];

    if (last && json_integer_value(last) + 1 == job->options->ranks)
        return error_set_code(err, CODE_MISSING_RANKS,
                              "PyTorch records no whole shapes, so nothing shows that other ranks "
                              "hold the slices of %s; upload them or, if the last ranks wrote "
                              "nothing, leave those out of ranks=",
                              ranks_text(missing, text));
    return check_pytorch_files(job, model, err) < 0 ? -1 : check_pytorch_numbers(job, model, err);
}

int ranks_check_model(const struct job *job, const struct model *model, json_t **missing,
                      struct error *err)
{
    if (job->files->ranked && !job->options->ranks)
        return check_unstated_size(job, model, missing, err);
    if (job->options->ranks && layout_kind(model->layout) == LAYOUT_DCP)
        return check_pytorch(job, model, *missing, err);
    return 0;
}
