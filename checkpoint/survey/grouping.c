#include "checkpoint/survey/grouping.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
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
    size_t place;

    if (!key)
        return NULL;
    if (table_get_text(&grouping->by_key, key, &place))
        return &grouping->list->items[place];
    return candidate_list_add(grouping->list, fresh, key, &grouping->by_key, grouping->arena, err);
}

/* Accepts a NULL candidate, as a failure that is already in `err`. */
static int add_file(struct grouping *grouping, struct candidate *candidate,
                    const struct candidate_file *file, struct error *err)
{
    const char *path = file->row->path;
    size_t size = path_home_size(path);

    if (!candidate || candidate_add_file(candidate, *file, grouping->arena, err) < 0)
        return -1;
    candidate->aside = (candidate->aside || candidate->file_count == 1) &&
                       file->rank == RANK_NONE &&
                       (path_is_hidden(path) || hf_names_training_state(text_base_name(path)));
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

static int keys_differ(struct grouping *grouping, const char *a, const char *b, bool *out,
                       struct error *err)
{
    const char *key = job_key(grouping, a, err), *other = job_key(grouping, b, err);

    if (!key || !other)
        return -1;
    *out = strcmp(key, other) != 0;
    return 0;
}

/* Says whether one rank has files with two keys. Every rank's commit asks, so keys are made only
 * for a rank that has files in two folders. */
static int has_several_jobs(struct grouping *grouping, const struct candidate_file *files,
                            size_t count, bool *several, struct error *err)
{
    struct table by_rank = {0};
    int rc = 0;

    for (size_t i = 0; rc == 0 && !*several && i < count; i++) {
        size_t first;

        if (files[i].rank == RANK_NONE)
            continue;
        if (!table_get(&by_rank, &files[i].rank, sizeof files[i].rank, &first))
            rc = table_put(&by_rank, &files[i].rank, sizeof files[i].rank, i, err);
        else if (!path_same_folder(files[first].row->path, files[i].row->path))
            rc = keys_differ(grouping, files[first].row->path, files[i].row->path, several, err);
    }
    table_release(&by_rank);
    return rc;
}

static int group_jobs(struct grouping *grouping, const struct candidate_file *files, size_t count,
                      struct error *err)
{
    const struct candidate fresh = {.kind = CANDIDATE_RANKS};
    bool several = false;

    if (has_several_jobs(grouping, files, count, &several, err) < 0)
        return -1;
    for (const struct candidate_file *file = files; file < files + count; file++) {
        const char *key;

        if (file->rank == RANK_NONE)
            continue;
        key = several ? job_key(grouping, file->row->path, err) : "job";
        if (add_file(grouping, candidate_for(grouping, key, &fresh, err), file, err) < 0)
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

static unsigned precedence_by_kind(const struct candidate *candidate)
{
    enum { KNOWN_INDEX, OTHER_INDEX, NO_INDEX, PER_NAME, JOB = 1000, LOOSE, DISTCP };

    if (candidate->kind == CANDIDATE_DISTCP)
        return DISTCP;
    if (candidate->stem)
        return PER_NAME * hf_precedence(candidate->stem, candidate->variant) +
               (candidate->index ? KNOWN_INDEX : NO_INDEX);
    if (candidate->index)
        return OTHER_INDEX;
    return candidate->kind == CANDIDATE_RANKS ? JOB : LOOSE;
}

unsigned grouping_precedence(const struct candidate *candidate)
{
    enum { PICKLED = 2000, ASIDE = 10000 };
    unsigned precedence = precedence_by_kind(candidate) + (candidate->aside ? ASIDE : 0);

    if (!candidate->pickled)
        return precedence;
    /* "model.pt" comes before "ema.pt". */
    return precedence + PICKLED +
           (candidate->kind == CANDIDATE_LOOSE &&
            !text_starts_with(text_base_name(candidate_path(candidate)), "model.pt"));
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

/* A file that stands alone takes the other shards of its numbered set with it. */
static int add_loose(struct grouping *grouping, const struct candidate_file *file, bool alone,
                     struct error *err)
{
    const struct candidate fresh = {.kind = CANDIDATE_LOOSE};
    const char *path = file->row->path, *key;
    size_t size = path_home_size(path);
    struct shard_number shard;

    if (alone)
        size = hf_read_shard_number(path, &shard) ? (size_t)shard.start : strlen(path);
    key = arena_format(grouping->arena, err, "loose %s %.*s", alone ? "file" : "folder", (int)size,
                       path);
    return add_file(grouping, candidate_for(grouping, key, &fresh, err), file, err);
}

/* `main` is the folder's main candidate of rule 2, and `names` are those of its tensors. */
static int place_beside_main(struct grouping *grouping, const struct candidate_file *file,
                             struct candidate *main, struct tensor_names *names, struct error *err)
{
    const char *path = file->row->path;
    bool repeats = false;
    struct hf_name name;

    if (hf_read_any_variant(text_base_name(path), &name) && name.stem == main->stem &&
        tensor_names_repeated(grouping->in, names, file->row, &repeats, err) < 0)
        return -1;
    if (repeats)
        return add_file(grouping, named_candidate(grouping, path, &name, err), file, err);
    if (main->kind == CANDIDATE_NAMED)
        return add_file(grouping, main, file, err);
    return add_loose(grouping, file, false, err);
}

static int place_loose(struct grouping *grouping, const struct candidate_file *file,
                       struct tensor_names *names, struct error *err)
{
    struct candidate *items = grouping->list->items;
    const char *path = file->row->path;
    size_t main = 0, job = job_beside(grouping, path);
    bool has_main = table_get(&grouping->main_by_folder, path, path_home_size(path), &main);
    bool repeats = false;

    if (!has_main && job < grouping->job_count) {
        if (tensor_names_repeated(grouping->in, &names[job], file->row, &repeats, err) < 0)
            return -1;
        if (!repeats)
            return add_file(grouping, &items[job], file, err);
    }
    if (!lies_at_home(path))
        return add_loose(grouping, file, false, err);
    if (hf_stands_alone(grouping->in, path, has_main))
        return add_loose(grouping, file, true, err);
    return has_main ? place_beside_main(grouping, file, &items[main], &names[main], err)
                    : add_loose(grouping, file, false, err);
}

static int group_loose(struct grouping *grouping, const struct candidate_file *files, size_t count,
                       struct error *err)
{
    size_t known = grouping->list->count;
    struct tensor_names *names = arena_alloc(grouping->arena, known, sizeof *names, err);
    struct hf_name name;
    int rc = 0;

    if (!names)
        return -1;
    for (size_t i = 0; i < known; i++) {
        names[i].files = grouping->list->items[i].files;
        names[i].file_count = grouping->list->items[i].file_count;
    }
    for (size_t i = 0; rc == 0 && i < count; i++) {
        if (files[i].rank == RANK_NONE && !is_indexed(&files[i]) && !is_named(&files[i], &name))
            rc = place_loose(grouping, &files[i], names, err);
    }
    for (size_t i = 0; i < known; i++)
        tensor_names_release(&names[i]);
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
