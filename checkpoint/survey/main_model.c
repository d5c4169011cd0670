#include "checkpoint/survey/main_model.h"

#include <string.h>

#include "base/text.h"
#include "checkpoint/survey/hugging_face.h"
#include "checkpoint/survey/mindspore.h"
#include "checkpoint/survey/paths.h"
#include "checkpoint/survey/steps.h"
#include "checkpoint/survey/tensor_names.h"

static struct candidate *only_job(const struct candidate_list *list)
{
    struct candidate *job = NULL;

    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].ranked && job)
            return NULL;
        job = list->items[i].ranked ? &list->items[i] : job;
    }
    return job;
}

/* The first candidate of the folder that is the first `size` bytes of `path`, or NULL. *tied says
 * whether another has the same precedence. */
static struct candidate *first_of_folder(const struct candidate_list *list, const char *path,
                                         size_t size, bool only_chosen, bool *tied)
{
    struct candidate *first = NULL;

    *tied = false;
    for (struct candidate *at = list->items; at < list->items + list->count; at++) {
        if ((only_chosen && !at->chosen) || strncmp(at->home, path, size) != 0 ||
            at->home[size] != '\0')
            continue;
        if (!first || grouping_precedence(at) < grouping_precedence(first)) {
            first = at;
            *tied = false;
        } else if (grouping_precedence(at) == grouping_precedence(first)) {
            *tied = true;
        }
    }
    return first;
}

/* A pytorch_model.bin above the others is the main model, even if it cannot be read. Passing over
 * it would serve an earlier checkpoint as the final one. */
static bool has_pickled_model_above(const struct survey_input *in, const char *path, size_t size,
                                    bool size_too)
{
    if (size_too && hf_has_pickled_model(in, path, size))
        return true;
    while (size > 0) {
        size = path_parent_size(path, size);
        if (hf_has_pickled_model(in, path, size))
            return true;
    }
    return false;
}

/* Jobs leave a merged model, or the one that they started from, beside the folders of their ranks.
 * A strategy describes the ranks, so it says that those are meant. */
static int job_comes_first(const struct survey_input *in, const struct candidate *job,
                           const struct candidate *first, bool *out, struct error *err)
{
    struct strategy_list strategies = {0};
    struct arena arena = {0};
    int rc = 0;

    *out = true;
    if (first && first->kind == CANDIDATE_LOOSE)
        return 0;
    if (grouping_stands_apart(in, job->home) && (!first || strcmp(first->home, job->home) != 0))
        *out = false;
    else if (first && first != job &&
             (rc = mindspore_list_strategies(in, true, &arena, &strategies, err)) == 0)
        *out = strategies.count > 0;
    arena_release(&arena);
    return rc;
}

static bool all_aside(const struct candidate_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].chosen && !list->items[i].aside)
            return false;
    }
    return true;
}

/* The top folder is the first *size bytes of the result. An optimizer.safetensors that lies above
 * the model's folder does not raise it. */
static const char *find_top(const struct candidate_list *list, size_t *size)
{
    bool take_all = all_aside(list);
    const char *top = NULL;

    *size = 0;
    for (const struct candidate *at = list->items; at < list->items + list->count; at++) {
        if (!at->chosen || (at->aside && !take_all))
            continue;
        *size = top ? path_common_size(at->home, top, *size) : strlen(at->home);
        top = at->home;
    }
    return top ? top : "";
}

int main_model_choose(const struct survey_input *in, const struct candidate_list *list,
                      struct candidate **out, struct error *err)
{
    struct candidate *job = only_job(list), *first;
    size_t size;
    const char *top = find_top(list, &size);
    bool tied, job_first = job && in->expects_ranks;

    first = first_of_folder(list, top, size, true, &tied);
    if (first && first->aside && !all_aside(list))
        first = NULL;
    *out = job_first ? job : NULL;
    if (job_first || (!in->glob && has_pickled_model_above(in, top, size, !first)))
        return 0;
    if (list->count > 1 && !in->glob && input_find_in(in, top, size, HF_PIPELINE))
        return 0;
    if (job && job_comes_first(in, job, first, &job_first, err) < 0)
        return -1;
    *out = job_first ? job : tied ? NULL : first;
    return 0;
}

struct candidate *main_model_first_chosen(const struct survey_input *in,
                                          const struct candidate_list *list)
{
    size_t size;
    const char *top = find_top(list, &size);
    bool tied;
    struct candidate *first = first_of_folder(list, top, size, true, &tied);

    if (tied || (!in->glob && (input_find_in(in, top, size, HF_PIPELINE) ||
                               has_pickled_model_above(in, top, size, false))))
        return NULL;
    return first;
}

/* The model that the candidate may be a module of, or NULL. */
static const struct candidate *find_owner(const struct candidate_list *list,
                                          const struct candidate *candidate)
{
    const char *home = candidate->home;
    size_t size = strlen(home);
    const struct candidate *owner;
    struct step_name step;
    bool tied;

    if (candidate->ranked || path_is_hidden(candidate_path(candidate)))
        return NULL;
    owner =
        candidate->kind == CANDIDATE_LOOSE ? first_of_folder(list, home, size, false, &tied) : NULL;
    while ((!owner || owner == candidate) && size > 0) {
        size = path_parent_size(home, size);
        owner = first_of_folder(list, home, size, false, &tied);
    }
    /* Meta and OpenAI publish the same weights under their own names in original/. */
    if (!owner || !owner->stem || steps_read(home + size, strlen(home + size), &step) ||
        text_starts_with(home + size, "original/"))
        return NULL;
    return owner;
}

static int judge_module(const struct survey_input *in, struct candidate *candidate,
                        struct tensor_names *owner_names, struct error *err)
{
    bool repeats = false;

    for (size_t i = 0; !repeats && i < candidate->file_count; i++) {
        if (tensor_names_repeated(in, owner_names, candidate->files[i].row, &repeats, err) < 0)
            return -1;
    }
    candidate->module = !repeats;
    return 0;
}

/* Files with a stem of their own are plainly another model. */
static int warn_of_neighbour(const struct candidate *main, const struct candidate *other,
                             struct warnings *warnings, struct error *err)
{
    bool beside = main->ranked ? text_starts_with(main->home, other->home)
                               : strcmp(main->home, other->home) == 0;

    if (!beside || !other->chosen || other->file_count == 0 ||
        (other->stem && !main->ranked &&
         (other->stem != main->stem || strcmp(other->variant, main->variant) != 0)))
        return 0;
    return warnings_add(warnings, err, "file_not_used",
                        "%s is no part of the main model, which is %s%s; model=%s picks it",
                        candidate_path(other), main->index ? "what is named by " : "that of ",
                        main->index ? main->index->path : candidate_path(main), other->name);
}

int main_model_find_modules(const struct survey_input *in, struct candidate_list *list,
                            bool has_main, struct warnings *warnings, struct error *err)
{
    const struct candidate *last_owner = NULL;
    struct tensor_names names = {0};
    int rc = 0;

    for (size_t i = has_main; rc == 0 && i < list->count; i++) {
        struct candidate *candidate = &list->items[i];
        const struct candidate *owner;

        /* A pickle is passed on by its name, and hides none of the files that lie with it. */
        candidate->module = candidate->pickled;
        if (candidate->pickled || candidate_is_described(candidate))
            continue;
        owner = find_owner(list, candidate);
        if (owner && owner != last_owner) {
            tensor_names_release(&names);
            names = (struct tensor_names){.files = owner->files, .file_count = owner->file_count};
            last_owner = owner;
        }
        if (owner)
            rc = judge_module(in, candidate, &names, err);
        if (rc == 0 && has_main)
            rc = warn_of_neighbour(list->items, candidate, warnings, err);
    }
    tensor_names_release(&names);
    return rc;
}
