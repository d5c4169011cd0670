#include "checkpoint/survey/survey.h"

#include <stdlib.h>
#include <string.h>

#include "base/glob.h"
#include "base/text.h"
#include "checkpoint/survey/deepspeed.h"
#include "checkpoint/survey/distcp.h"
#include "checkpoint/survey/hugging_face.h"
#include "checkpoint/survey/main_model.h"
#include "checkpoint/survey/mindformers.h"
#include "checkpoint/survey/naming.h"
#include "checkpoint/survey/paths.h"
#include "checkpoint/survey/peft.h"
#include "checkpoint/survey/pickles.h"
#include "checkpoint/survey/steps.h"
#include "checkpoint/survey/vllm.h"

static size_t list_weights(const struct survey_input *in, bool by_base_name,
                           struct candidate_file *files)
{
    size_t count = 0;

    for (const struct file_row *row = in->files; row < in->files + in->file_count; row++) {
        const char *text = by_base_name ? text_base_name(row->path) : row->path;

        if (input_is_weights(row) && !input_is_pytorch(row) &&
            (!in->glob || glob_match(in->glob, text)))
            files[count++] = (struct candidate_file){.row = row, .rank = row->rank};
    }
    return count;
}

static int find_candidates(struct survey *survey, const struct survey_input *in,
                           struct candidate_list *out, struct warnings *warnings, struct error *err)
{
    struct candidate_file *files = arena_alloc(&survey->arena, in->file_count, sizeof *files, err);
    size_t count;

    if (!files)
        return -1;
    count = list_weights(in, false, files);
    if (in->glob && count == 0)
        count = list_weights(in, true, files);
    if (in->glob && count == 0 && !pickles_match(in))
        return error_set_code(err, CODE_NO_FILES_MATCH,
                              "files=%s matches no weights file; the manifest lists the paths, "
                              "and * also matches slashes",
                              in->glob);
    if (mindspore_set_aside(in, files, &count, warnings, err) < 0)
        return -1;
    peft_clear_lora_ranks(in, files, count);
    mindformers_assign_ranks(files, count);
    vllm_assign_ranks(files, count);
    return grouping_run(in, &survey->indexes, files, count, &survey->arena, out, warnings, err);
}

static bool has_file_among(const struct survey *survey, const struct candidate *candidate,
                           const bool *taken)
{
    for (size_t i = 0; i < candidate->file_count; i++) {
        if (taken[candidate->files[i].row - survey->in->files])
            return true;
    }
    return false;
}

/* files= chooses the main model. The version's other models stay within reach, but for those that
 * it cut into: what it left of them is no model. */
static int add_unchosen(struct survey *survey, struct candidate_list *list, struct error *err)
{
    bool *taken = arena_alloc(&survey->arena, survey->in->file_count, sizeof *taken, err);
    struct survey_input unfiltered = *survey->in;
    struct candidate_list all = {0};

    if (!taken)
        return -1;
    unfiltered.glob = NULL;
    if (find_candidates(survey, &unfiltered, &all, NULL, err) < 0)
        return err->code == CODE_UNFINISHED_SAVE || err->code == CODE_TOO_LARGE ? 0 : -1;
    for (const struct candidate *at = list->items; at < list->items + list->count; at++) {
        for (size_t i = 0; i < at->file_count; i++)
            taken[at->files[i].row - survey->in->files] = true;
    }
    for (size_t i = 0; i < all.count; i++) {
        if (all.items[i].file_count == 0 || has_file_among(survey, &all.items[i], taken))
            continue;
        if (arena_reserve(&survey->arena, &list->items, &list->capacity, list->count + 1,
                          sizeof *list->items, err) < 0)
            return -1;
        list->items[list->count++] = all.items[i];
    }
    return 0;
}

static int compare_candidates(const void *a, const void *b)
{
    const struct candidate *left = a, *right = b;

    if (left->pickled != right->pickled)
        return left->pickled ? 1 : -1;
    return strcmp(candidate_path(a), candidate_path(b));
}

static void put_first(struct candidate_list *list, struct candidate *main)
{
    struct candidate first = list->items[0];

    list->items[0] = *main;
    *main = first;
}

/* Only a main model of training state gives way to PyTorch's files. */
static int add_pickles(struct survey *survey, struct candidate_list *list,
                       struct warnings *warnings, struct error *err)
{
    struct candidate *main;

    if (distcp_add(survey->in, &survey->arena, list, err) < 0 ||
        pickles_add(survey->in, &survey->pickle_indexes, &survey->arena, list, warnings, err) < 0)
        return -1;
    if (survey->has_main && !list->items->aside)
        return 0;
    if (pickles_choose_main(survey->in, list, &main, err) < 0)
        return -1;
    if (!main && !(main = distcp_choose_main(survey->in, list)))
        return 0;
    put_first(list, main);
    survey->has_main = true;
    return 0;
}

int survey_run(const struct survey_input *in, struct survey *out, struct warnings *warnings,
               struct error *err)
{
    struct candidate_list list = {0};
    struct candidate *main = NULL;

    *out = (struct survey){.in = in};
    if (indexes_load(in, &out->arena, &out->indexes, err) < 0 ||
        find_candidates(out, in, &list, warnings, err) < 0)
        return -1;
    for (size_t i = 0; i < list.count; i++)
        list.items[i].chosen = true;
    if (deepspeed_add(in, &out->arena, &list, err) < 0 ||
        main_model_choose(in, &list, &main, err) < 0)
        return -1;
    if (main)
        put_first(&list, main);
    out->has_main = main != NULL;
    if ((in->glob && add_unchosen(out, &list, err) < 0) ||
        add_pickles(out, &list, warnings, err) < 0)
        return -1;
    out->candidates = list.items;
    out->count = list.count;
    if (list.count == 0)
        return 0;
    qsort(list.items + out->has_main, list.count - out->has_main, sizeof *list.items,
          compare_candidates);
    if (naming_run(&list, &out->arena, err) < 0)
        return -1;
    return main_model_find_modules(in, &list, out->has_main, warnings, err);
}

/* A record of format 1 may have joined what are several models today. The first gives the stem. */
static int recall_stem(struct survey *survey, struct candidate *candidate, struct error *err)
{
    for (size_t i = 0; !candidate->ranked && i < candidate->file_count; i++) {
        const struct candidate_file *file = &candidate->files[i];
        struct hf_name name;

        if (!(file->index ? hf_read_index_name(text_base_name(file->index->path), &name)
                          : hf_read_weights_name(text_base_name(file->row->path), &name)) ||
            (candidate->stem && hf_precedence(candidate->stem, candidate->variant) <=
                                    hf_precedence(name.stem, name.variant)))
            continue;
        candidate->stem = name.stem;
        if (!(candidate->variant = arena_strdup(&survey->arena, name.variant, err)))
            return -1;
    }
    return 0;
}

static int recall_candidate(struct survey *survey, const struct model_record *model,
                            struct error *err)
{
    size_t count = model->source_count;
    struct candidate *candidate = arena_alloc(&survey->arena, 1, sizeof *candidate, err);
    struct candidate_file *files = arena_alloc(&survey->arena, count, sizeof *files, err);

    if (!candidate || !files)
        return -1;
    *candidate = (struct candidate){.name = model->name, .files = files, .file_count = count};
    for (size_t i = 0; i < count; i++) {
        if (!(files[i].row = input_find(survey->in, model->sources[i].path)))
            return error_set(err, ERROR_DAMAGED, "the index has lost %s; restore it from a backup",
                             model->sources[i].path);
        files[i].rank = model->sources[i].rank;
        candidate->ranked |= files[i].rank != 0;
    }
    /* Files of one rank are ordered by path. */
    for (size_t i = 0; !candidate->ranked && i < survey->indexes.count; i++)
        indexes_bind(&survey->indexes.items[i], files, count);
    survey->candidates = candidate;
    survey->count = 1;
    survey->has_main = true;
    return recall_stem(survey, candidate, err);
}

int survey_recall(const struct survey_input *in, const struct model_record *model,
                  struct survey *out, struct error *err)
{
    *out = (struct survey){.in = in};
    if (!model)
        return 0;
    if (indexes_load(in, &out->arena, &out->indexes, err) < 0 && err->kind != ERROR_BAD_FORMAT)
        return -1;
    return recall_candidate(out, model, err);
}

void survey_release(struct survey *survey)
{
    indexes_release(&survey->indexes);
    indexes_release(&survey->pickle_indexes);
    arena_release(&survey->arena);
    *survey = (struct survey){0};
}

int survey_check_names(const struct survey *survey, const struct candidate *candidate,
                       struct warnings *warnings, struct error *err)
{
    const struct shard_index *checked = candidate->index;
    struct survey_input in = *survey->in;

    /* files= vouches only for what it chose. */
    if (!candidate->chosen)
        in.glob = NULL;
    if (checked && indexes_check(&in, checked, warnings, err) < 0)
        return -1;
    for (size_t i = 0; i < candidate->file_count; i++) {
        const struct candidate_file *file = &candidate->files[i];

        if (file->index && file->index != checked &&
            indexes_check(&in, checked = file->index, warnings, err) < 0)
            return -1;
        if (!file->index && file->rank == RANK_NONE && !in.glob && !in.allows_missing &&
            (hf_check_shard(&in, file->row->path, err) < 0 ||
             mindspore_check_part(&in, file->row->path, err) < 0))
            return -1;
    }
    if (!in.glob && !in.allows_missing && pickles_check_shards(candidate, err) < 0)
        return -1;
    return steps_check(candidate, err);
}

bool survey_is_numbered_shards(const struct candidate *candidate)
{
    struct shard_number shard;

    for (size_t i = 0; i < candidate->file_count; i++) {
        if (!hf_read_shard_number(candidate->files[i].row->path, &shard))
            return false;
    }
    return true;
}

/* The job in whose folder the path lies, or NULL. The deepest folder counts. */
static const struct candidate *job_over(const struct survey *survey, const char *path)
{
    const struct candidate *over = NULL;

    for (const struct candidate *at = survey->candidates; at < survey->candidates + survey->count;
         at++) {
        if (at->kind == CANDIDATE_RANKS && at->home[0] && text_starts_with(path, at->home) &&
            (!over || strlen(at->home) > strlen(over->home)))
            over = at;
    }
    return over;
}

int survey_strategies(struct survey *survey, const struct candidate *candidate, struct arena *arena,
                      struct strategy_list *out, struct error *err)
{
    const struct strategy_list *all = &survey->strategies;
    bool has_job = false;

    for (size_t i = 0; i < survey->count; i++)
        has_job |= survey->candidates[i].ranked;
    /* A folder of whole tensors is not searched: its tokenizer alone is many megabytes. */
    if (!all->files && mindspore_list_strategies(survey->in, has_job, &survey->arena,
                                                 &survey->strategies, err) < 0)
        return -1;
    *out = (struct strategy_list){arena_alloc(arena, all->count, sizeof *out->files, err), 0};
    if (!out->files)
        return -1;
    for (size_t i = 0; i < all->count; i++) {
        const struct candidate *owner = job_over(survey, all->files[i].path);

        if (!owner || owner == candidate)
            out->files[out->count++] = all->files[i];
    }
    return 0;
}
