#include "checkpoint/survey/grouping.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/survey/hugging_face.h"
#include "checkpoint/survey/mindformers.h"
#include "checkpoint/survey/mindspore.h"
#include "checkpoint/survey/paths.h"
#include "checkpoint/survey/peft.h"
#include "checkpoint/survey/steps.h"
#include "checkpoint/survey/tensor_names.h"

struct grouping {
    const struct survey_input *in;
    struct arena *arena;
    struct candidate_list *list;
    struct table by_key; /* Files with equal keys are one candidate. */
    /* For each folder, its candidate of rule 2 with the least precedence. */
    struct table main_by_folder;
    size_t job_count; /* The jobs come first in the list. */
};

/* Finds or makes the candidate of that key. It stays in place until the next call. */
static struct candidate *candidate_for(struct grouping *grouping, const char *key,
                                       const struct candidate *fresh, struct error *err)
{
    struct candidate_list *list = grouping->list;
    size_t place = list->count;

    if (!key)
        return NULL;
    if (table_get_text(&grouping->by_key, key, &place))
        return &list->items[place];
    if (list->count == LIMIT_MODELS) {
        error_record(err, CODE_TOO_LARGE,
                     "a version holds at most %d models; upload the folders as several versions",
                     LIMIT_MODELS);
        return NULL;
    }
    if (arena_reserve(grouping->arena, &list->items, &list->capacity, place + 1, sizeof *fresh,
                      err) < 0 ||
        table_put_text(&grouping->by_key, key, place, err) < 0)
        return NULL;
    list->items[list->count++] = *fresh;
    return &list->items[place];
}

/* Accepts a NULL candidate, as a failure that is already in `err`. */
static int add_file(struct grouping *grouping, struct candidate *candidate,
                    const struct candidate_file *file, struct error *err)
{
    const char *path = file->row->path;
    size_t size = path_home_size(path);

    if (!candidate || arena_reserve(grouping->arena, &candidate->files, &candidate->capacity,
                                    candidate->file_count + 1, sizeof *file, err) < 0)
        return -1;
    candidate->files[candidate->file_count++] = *file;
    if (candidate->home)
        size = min_u64(size, path_common_size(path, candidate->home, strlen(candidate->home)));
    if (!candidate->home || candidate->home[size] != '\0')
        candidate->home = arena_copy(grouping->arena, path, size, err);
    return candidate->home ? 0 : -1;
}

/* The length of the deepest folder of the path that has a config or metadata; 0 if none has. */
static size_t described_size(const struct survey_input *in, const char *path, size_t size)
{
    while (size > 0 && !input_find_in(in, path, size, HF_CONFIG) &&
           !input_find_in(in, path, size, PEFT_CONFIG) &&
           !input_find_in(in, path, size, MINDFORMERS_METADATA))
        size = path_parent_size(path, size);
    return size;
}

bool grouping_stands_apart(const struct survey_input *in, const char *home)
{
    struct step_name step;

    return steps_read(home, strlen(home), &step) || described_size(in, home, strlen(home)) > 0;
}

static const char *job_key(struct grouping *grouping, const char *path, struct error *err)
{
    size_t described = described_size(grouping->in, path, path_home_size(path));
    struct step_name step;

    steps_read(path, path_folder_size(path), &step);
    return arena_format(grouping->arena, err, "job %" PRIu64 " %" PRIu64 " %.*s", step.numbers[0],
                        step.numbers[1], (int)described, path);
}

/* Sets keys[i] for each file that has a rank, and says whether one rank has two keys. */
static int find_job_keys(struct grouping *grouping, const struct candidate_file *files,
                         size_t count, const char **keys, bool *several, struct error *err)
{
    struct table by_rank = {0};
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < count; i++) {
        size_t first;

        if (files[i].rank == RANK_NONE)
            continue;
        if (!(keys[i] = job_key(grouping, files[i].row->path, err)))
            rc = -1;
        else if (table_get(&by_rank, &files[i].rank, sizeof files[i].rank, &first))
            *several |= strcmp(keys[first], keys[i]) != 0;
        else
            rc = table_put(&by_rank, &files[i].rank, sizeof files[i].rank, i, err);
    }
    table_release(&by_rank);
    return rc;
}

static int group_jobs(struct grouping *grouping, const struct candidate_file *files, size_t count,
                      struct error *err)
{
    const char **keys = arena_alloc(grouping->arena, count, sizeof *keys, err);
    const struct candidate fresh = {.kind = CANDIDATE_RANKS};
    bool several = false;

    if (!keys || find_job_keys(grouping, files, count, keys, &several, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        if (keys[i] &&
            add_file(grouping, candidate_for(grouping, several ? keys[i] : "job", &fresh, err),
                     &files[i], err) < 0)
            return -1;
    }
    grouping->job_count = grouping->list->count;
    return 0;
}

static struct candidate *indexed_candidate(struct grouping *grouping,
                                           const struct shard_index *index, struct error *err)
{
    struct candidate fresh = {.kind = CANDIDATE_INDEXED, .index = index};
    struct hf_name name;

    if (!(fresh.home = arena_copy(grouping->arena, index->path, path_home_size(index->path), err)))
        return NULL;
    if (hf_read_index_name(text_base_name(index->path), &name)) {
        fresh.stem = name.stem;
        if (!(fresh.variant = arena_strdup(grouping->arena, name.variant, err)))
            return NULL;
    }
    return candidate_for(grouping, arena_format(grouping->arena, err, "index %s", index->path),
                         &fresh, err);
}

static struct candidate *named_candidate(struct grouping *grouping, const char *path,
                                         const struct hf_name *name, struct error *err)
{
    struct candidate fresh = {.kind = CANDIDATE_NAMED, .stem = name->stem};

    if (!(fresh.variant = arena_strdup(grouping->arena, name->variant, err)))
        return NULL;
    return candidate_for(grouping,
                         arena_format(grouping->arena, err, "name %s %s/%.*s", name->stem,
                                      name->variant, (int)path_folder_size(path), path),
                         &fresh, err);
}

/* A file in a folder such as tp_0/ is one process's, whatever its name or index says. */
static bool lies_at_home(const char *path)
{
    return path_home_size(path) == path_folder_size(path);
}

static bool is_named(const struct candidate_file *file, struct hf_name *name)
{
    return lies_at_home(file->row->path) &&
           hf_read_weights_name(text_base_name(file->row->path), name);
}

static bool is_indexed(const struct candidate_file *file)
{
    return file->index && lies_at_home(file->index->path);
}

unsigned grouping_precedence(const struct candidate *candidate)
{
    enum { KNOWN_INDEX, OTHER_INDEX, NO_INDEX, PER_NAME, JOB = 1000, LOOSE };

    if (candidate->stem)
        return PER_NAME * hf_precedence(candidate->stem, candidate->variant) +
               (candidate->index ? KNOWN_INDEX : NO_INDEX);
    if (candidate->index)
        return OTHER_INDEX;
    return candidate->kind == CANDIDATE_RANKS ? JOB : LOOSE;
}

static int note_folder_mains(struct grouping *grouping, struct error *err)
{
    const struct candidate *items = grouping->list->items;

    for (size_t i = grouping->job_count; i < grouping->list->count; i++) {
        size_t best;

        if ((!table_get_text(&grouping->main_by_folder, items[i].home, &best) ||
             grouping_precedence(&items[i]) < grouping_precedence(&items[best])) &&
            table_put_text(&grouping->main_by_folder, items[i].home, i, err) < 0)
            return -1;
    }
    return 0;
}

static int group_by_name(struct grouping *grouping, const struct candidate_file *files,
                         size_t count, struct error *err)
{
    for (const struct candidate_file *file = files; file < files + count; file++) {
        struct candidate *candidate;
        struct hf_name name;

        if (file->rank != RANK_NONE)
            continue;
        if (is_indexed(file))
            candidate = indexed_candidate(grouping, file->index, err);
        else if (is_named(file, &name))
            candidate = named_candidate(grouping, file->row->path, &name, err);
        else
            continue;
        if (add_file(grouping, candidate, file, err) < 0)
            return -1;
    }
    return note_folder_mains(grouping, err);
}

/* The job that a file with no rank lies beside: the only one, in the file's folder or below it, or
 * one of several in its folder. */
static size_t job_beside(const struct grouping *grouping, const char *path)
{
    size_t size = path_home_size(path), job = 0;

    for (; job < grouping->job_count; job++) {
        const char *home = grouping->list->items[job].home;

        if (strncmp(home, path, size) == 0 && (grouping->job_count == 1 || home[size] == '\0'))
            break;
    }
    return job;
}

/* A pipeline's top folder may hold several whole checkpoints, each one file or a set of shards. */
static const char *loose_key(struct grouping *grouping, const char *path, struct error *err)
{
    size_t size = path_home_size(path);
    struct shard_number shard;

    if (lies_at_home(path) && input_find_in(grouping->in, path, size, HF_PIPELINE))
        size = hf_read_shard_number(path, &shard) ? (size_t)shard.start : strlen(path);
    return arena_format(grouping->arena, err, "loose %.*s", (int)size, path);
}

static int place_loose(struct grouping *grouping, const struct candidate_file *file,
                       struct tensor_names *job_names, struct error *err)
{
    const struct candidate fresh = {.kind = CANDIDATE_LOOSE};
    struct candidate *items = grouping->list->items;
    const char *path = file->row->path;
    size_t main, job = job_beside(grouping, path);
    bool repeats = false;

    if (table_get(&grouping->main_by_folder, path, path_home_size(path), &main)) {
        if (items[main].kind == CANDIDATE_NAMED && lies_at_home(path))
            return add_file(grouping, &items[main], file, err);
    } else if (job < grouping->job_count) {
        if (tensor_names_repeated(grouping->in, &job_names[job], file->row, &repeats, err) < 0)
            return -1;
        if (!repeats)
            return add_file(grouping, &items[job], file, err);
    }
    return add_file(grouping, candidate_for(grouping, loose_key(grouping, path, err), &fresh, err),
                    file, err);
}

static int group_loose(struct grouping *grouping, const struct candidate_file *files, size_t count,
                       struct error *err)
{
    struct tensor_names *job_names =
        arena_alloc(grouping->arena, grouping->job_count, sizeof *job_names, err);
    struct hf_name name;
    int rc = 0;

    if (!job_names)
        return -1;
    for (size_t i = 0; i < grouping->job_count; i++) {
        job_names[i].files = grouping->list->items[i].files;
        job_names[i].file_count = grouping->list->items[i].file_count;
    }
    for (size_t i = 0; rc == 0 && i < count; i++) {
        if (files[i].rank == RANK_NONE && !is_indexed(&files[i]) && !is_named(&files[i], &name))
            rc = place_loose(grouping, &files[i], job_names, err);
    }
    for (size_t i = 0; i < grouping->job_count; i++)
        tensor_names_release(&job_names[i]);
    return rc;
}

/* Jobs copy a base model's index, and tools that merge shards leave theirs behind. With no other
 * weights to stand for, an index is a model that has lost all of its files. */
static int place_empty_index(struct grouping *grouping, const struct shard_index *index,
                             struct warnings *warnings, struct error *err)
{
    size_t size = path_home_size(index->path);

    if (grouping->in->glob || mindspore_is_unfinished(index->path))
        return 0;
    for (size_t i = 0; i < grouping->list->count; i++) {
        const struct candidate *other = &grouping->list->items[i];

        if (other->file_count > 0 &&
            (other->kind == CANDIDATE_RANKS ||
             (strncmp(other->home, index->path, size) == 0 && other->home[size] == '\0')))
            return warnings_add(warnings, err, "stale_index",
                                "%s is ignored: the version has none of its files, such as '%s'",
                                index->path, index->map.files[0]);
    }
    return indexed_candidate(grouping, index, err) ? 0 : -1;
}

int grouping_run(const struct survey_input *in, const struct index_list *indexes,
                 struct candidate_file *files, size_t count, struct arena *arena,
                 struct candidate_list *out, struct warnings *warnings, struct error *err)
{
    struct grouping grouping = {.in = in, .arena = arena, .list = out};
    bool *empty = arena_alloc(arena, indexes->count, sizeof *empty, err);
    int rc = -1;

    if (!empty)
        return -1;
    for (size_t i = 0; i < indexes->count; i++)
        empty[i] = indexes_bind(&indexes->items[i], files, count) == 0;
    if (group_jobs(&grouping, files, count, err) < 0 ||
        group_by_name(&grouping, files, count, err) < 0 ||
        group_loose(&grouping, files, count, err) < 0)
        goto out;
    for (size_t i = 0; i < indexes->count; i++) {
        if (empty[i] && place_empty_index(&grouping, &indexes->items[i], warnings, err) < 0)
            goto out;
    }
    for (size_t i = 0; i < out->count; i++)
        candidate_sort(&out->items[i]);
    rc = 0;
out:
    table_release(&grouping.by_key);
    table_release(&grouping.main_by_folder);
    return rc;
}
