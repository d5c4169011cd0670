#include "checkpoint/survey/pickles.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/glob.h"
#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/record/file_record.h"
#include "checkpoint/survey/hugging_face.h"
#include "checkpoint/survey/main_model.h"
#include "checkpoint/survey/mindspore.h"
#include "checkpoint/survey/paths.h"
#include "checkpoint/survey/unread.h"

struct gathering {
    const struct survey_input *in;
    struct arena *arena;
    struct candidate_list *list;
    bool others_chosen; /* The version has other weights, which files= admits if it was given. */
    struct table by_key;
    const char *left_out; /* The first file for which the list had no room. */
};

bool pickles_match(const struct survey_input *in)
{
    for (const struct file_row *row = in->files; row < in->files + in->file_count; row++) {
        if (input_is_pytorch(row) && input_admits(in, row->path))
            return true;
    }
    return false;
}

bool pickles_is_aside(const struct file_row *file)
{
    static const char *const leftovers[] = {"*.tmp", "*.bak", "*.part",      "*.partial",
                                            "*.old", "*~",    "*.incomplete"};
    const char *name = text_base_name(file->path);

    if (!input_is_pytorch(file))
        return false;
    for (size_t i = 0; i < COUNT_OF(leftovers); i++) {
        if (glob_match(leftovers[i], name))
            return true;
    }
    return path_is_hidden(file->path) || mindspore_is_unfinished(file->path) ||
           unread_names_training_state(name);
}

/* A Hugging Face cache holds each file twice: under its hash, and as a link with its name. */
static bool is_cache_blob(const char *path)
{
    const char *name = text_base_name(path);

    return strspn(name, "0123456789abcdef") == strlen(name) && strlen(name) >= 40 &&
           (text_starts_with(path, "blobs/") || strstr(path, "/blobs/"));
}

/* A part of a distributed checkpoint is no model by itself, even if it is one archive. */
static bool is_pickle(const struct file_row *row)
{
    return file_kind_from_name(row->format) == FILE_KIND_TORCH &&
           !text_ends_with(row->path, ".distcp") && !is_cache_blob(row->path);
}

static int list_untaken(const struct gathering *gathering, struct candidate_file **out,
                        size_t *count, struct error *err)
{
    const struct survey_input *in = gathering->in;
    const struct candidate_list *list = gathering->list;
    bool *taken = arena_alloc(gathering->arena, in->file_count, sizeof *taken, err);

    if (!taken || !(*out = arena_alloc(gathering->arena, in->file_count, sizeof **out, err)))
        return -1;
    for (const struct candidate *at = list->items; at < list->items + list->count; at++) {
        for (size_t i = 0; i < at->file_count; i++)
            taken[at->files[i].row - in->files] = true;
    }
    *count = 0;
    for (size_t i = 0; i < in->file_count; i++) {
        if (!taken[i] && is_pickle(&in->files[i]))
            (*out)[(*count)++] = (struct candidate_file){.row = &in->files[i], .rank = RANK_NONE};
    }
    return 0;
}

static bool is_chosen(const struct gathering *gathering, const struct file_row *row)
{
    return !gathering->in->glob ||
           (!gathering->others_chosen && input_admits(gathering->in, row->path));
}

static int64_t rank_in_job(const struct gathering *gathering, const struct file_row *row)
{
    int64_t rank = row->rank;
    struct error too_large;

    if (!gathering->in->expects_ranks || gathering->others_chosen || !is_chosen(gathering, row) ||
        (pickles_is_aside(row) && !gathering->in->glob) ||
        (rank == RANK_NONE && path_rank(row->path, &rank, &too_large) < 0))
        return RANK_NONE;
    return rank;
}

static int describe(struct gathering *gathering, const struct candidate_file *file,
                    struct candidate *out, struct error *err)
{
    const char *path = file->index ? file->index->path : file->row->path;
    bool is_job = file->rank != RANK_NONE;
    struct hf_name name;

    *out = (struct candidate){
        .kind = is_job ? CANDIDATE_RANKS : CANDIDATE_LOOSE,
        .home = arena_copy(gathering->arena, path, path_home_size(path), err),
        .pickled = true,
        .aside = !is_job && pickles_is_aside(file->row),
        .chosen = is_chosen(gathering, file->row),
    };
    if (!out->home)
        return -1;
    if (is_job)
        return 0;
    if (file->index) {
        out->kind = CANDIDATE_INDEXED;
        out->index = file->index;
    }
    if (path_home_size(path) < path_folder_size(path) ||
        !hf_read_pickle_name(text_base_name(path), &name))
        return 0;
    out->kind = file->index ? CANDIDATE_INDEXED : CANDIDATE_NAMED;
    out->stem = name.stem;
    return (out->variant = arena_strdup(gathering->arena, name.variant, err)) ? 0 : -1;
}

static const char *key_of(struct gathering *gathering, const struct candidate_file *file,
                          struct error *err)
{
    const char *path = file->row->path;
    struct shard_number shard;

    if (file->rank != RANK_NONE)
        return "job";
    if (file->index)
        return arena_format(gathering->arena, err, "index %s", file->index->path);
    if (!hf_read_shard_number(path, &shard))
        return arena_format(gathering->arena, err, "file %s", path);
    return arena_format(gathering->arena, err, "shards %.*s%s", shard.start, path,
                        path + shard.start + shard.width);
}

static int add_file(struct gathering *gathering, const struct candidate_file *file,
                    struct error *err)
{
    struct candidate_list *list = gathering->list;
    const char *key = key_of(gathering, file, err);
    size_t place = list->count;
    struct candidate fresh;

    if (!key)
        return -1;
    if (!table_get_text(&gathering->by_key, key, &place)) {
        if (list->count >= LIMIT_MODELS) {
            gathering->left_out = gathering->left_out ? gathering->left_out : file->row->path;
            return 0;
        }
        if (describe(gathering, file, &fresh, err) < 0 ||
            !candidate_list_add(list, &fresh, key, &gathering->by_key, gathering->arena, err))
            return -1;
    }
    return candidate_add_file(&list->items[place], *file, gathering->arena, err);
}

/* Training state comes last, so that it is what a full list leaves out. */
static int add_files(struct gathering *gathering, const struct candidate_file *files, size_t count,
                     struct error *err)
{
    for (int aside = 0; aside <= 1; aside++) {
        for (size_t i = 0; i < count; i++) {
            if (pickles_is_aside(files[i].row) == aside && add_file(gathering, &files[i], err) < 0)
                return -1;
        }
    }
    return 0;
}

int pickles_add(const struct survey_input *in, struct index_list *indexes, struct arena *arena,
                struct candidate_list *list, struct warnings *warnings, struct error *err)
{
    struct gathering gathering = {.in = in, .arena = arena, .list = list};
    size_t first = list->count, count;
    struct candidate_file *files;
    int rc;

    for (size_t i = 0; i < list->count; i++)
        gathering.others_chosen |= list->items[i].chosen;
    if (list_untaken(&gathering, &files, &count, err) < 0 ||
        (count > 0 && indexes_load_pickled(in, arena, indexes, err) < 0))
        return -1;
    for (size_t i = 0; i < indexes->count; i++)
        indexes_bind(&indexes->items[i], files, count);
    for (size_t i = 0; i < count; i++)
        files[i].rank = rank_in_job(&gathering, files[i].row);
    rc = add_files(&gathering, files, count, err);
    table_release(&gathering.by_key);
    for (size_t i = first; rc == 0 && i < list->count; i++)
        candidate_sort(&list->items[i]);
    if (rc < 0 || !gathering.left_out)
        return rc;
    return warnings_add(warnings, err, "file_not_used",
                        "%s and other pickles are kept, but make no models, since a version has "
                        "at most %d",
                        gathering.left_out, LIMIT_MODELS);
}

/* Were the model itself unreadable, a lesser pickle would be served in its place. */
static bool has_unread_rival(const struct survey_input *in, const struct candidate *candidate)
{
    for (const struct file_row *row = in->files; row < in->files + in->file_count; row++) {
        if (!is_pickle(row) && unread_kind(row) &&
            (path_names_pickle(row->path) || row->bytes > candidate->files->row->bytes))
            return true;
    }
    return false;
}

/* The largest number that follows the word anywhere, as in "rank1" or "rank_01"; 0 if none does. */
static uint64_t number_after(const char *path, const char *word)
{
    uint64_t largest = 0, number;

    for (const char *at = path; (at = strcasestr(at, word)); at++) {
        const char *rest = at + strlen(word);

        if ((at == path || !isalpha((unsigned char)at[-1])) &&
            path_take_number(rest + strspn(rest, "_-="), "", &number))
            largest = max_u64(largest, number);
    }
    return largest;
}

/* Whether only a job of several ranks would write a file of this path. A LoRA has a rank too. */
static bool names_several_ranks(const char *path)
{
    return (number_after(path, "rank") > 0 && !strcasestr(path, "lora")) ||
           number_after(path, "mp_rank_00") > 0 || number_after(path, "consolidated.") > 0 ||
           number_after(path, "world_size") > 1;
}

/* The ranks' shares are of similar sizes, unless a rank died before it wrote anything. The
 * candidate's own file counts too. */
static bool lies_with_share(const struct survey_input *in, const struct candidate *candidate)
{
    for (const struct file_row *row = in->files; row < in->files + in->file_count; row++) {
        if ((row->bytes == 0 || row->bytes >= candidate->files->row->bytes / 2) &&
            (is_pickle(row) || path_names_pickle(row->path)) && names_several_ranks(row->path) &&
            !unread_names_training_state(text_base_name(row->path)))
            return true;
    }
    return false;
}

/* Megatron and DeepSpeed say mp_rank_00 for a whole model too, so only the pickle can tell. */
static int is_share(const struct survey_input *in, const struct candidate *candidate, bool *out,
                    struct error *err)
{
    struct weights_summary summary = {0};
    struct arena arena = {0};
    int rc = 0;

    if (strstr(candidate_path(candidate), "mp_rank_"))
        rc = in->summarize(in->context, candidate->files->row, &arena, &summary, err);
    arena_release(&arena);
    *out = summary.is_share || lies_with_share(in, candidate);
    return rc;
}

int pickles_choose_main(const struct survey_input *in, const struct candidate_list *list,
                        struct candidate **out, struct error *err)
{
    struct candidate *first;
    bool has_others = false, share;

    *out = NULL;
    for (struct candidate *at = list->items; at < list->items + list->count; at++) {
        if (at->pickled && at->ranked) {
            *out = at;
            return 0;
        }
        has_others |= !at->pickled && at->chosen && !at->aside;
    }
    first = main_model_first_chosen(in, list);
    if (!first || !first->pickled || (first->aside && !in->glob))
        return 0;
    if (in->glob || (first->stem && !first->variant[0])) {
        *out = first;
        return 0;
    }
    if (has_others || has_unread_rival(in, first))
        return 0;
    if (is_share(in, first, &share, err) < 0)
        return -1;
    *out = share ? NULL : first;
    return 0;
}

int pickles_check_shards(const struct candidate *candidate, struct error *err)
{
    struct shard_number shard;

    if (!candidate->pickled || candidate->index || candidate->ranked ||
        !hf_read_shard_number(candidate_path(candidate), &shard) ||
        candidate->file_count >= shard.total)
        return 0;
    return error_set(err, ERROR_BAD_FORMAT, "only %zu of its %" PRIu64 " shards were read",
                     candidate->file_count, shard.total);
}
