#include "checkpoint/survey/deepspeed.h"

#include <ctype.h>
#include <string.h>

#include "base/checked.h"
#include "base/glob.h"
#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/survey/paths.h"

bool deepspeed_read_name(const char *path, struct deepspeed_name *out)
{
    const char *rest = text_base_name(path);

    if (text_starts_with(rest, "bf16_"))
        rest += strlen("bf16_");
    if (!(rest = path_take_number(rest, "zero_pp_rank_", &out->rank)) ||
        !(rest = path_take_number(rest, "_mp_rank_", &out->model_parallel_rank)))
        return false;
    out->is_model = strcmp(rest, "_model_states.pt") == 0;
    return out->is_model || strcmp(rest, "_optim_states.pt") == 0;
}

static struct candidate *candidate_for(const char *path, struct table *by_home, struct arena *arena,
                                       struct candidate_list *list, struct error *err)
{
    struct candidate fresh = {.kind = CANDIDATE_ZERO};
    size_t size = path_folder_size(path), place;

    if (table_get(by_home, path, size, &place))
        return &list->items[place];
    fresh.home = arena_copy(arena, path, size, err);
    return fresh.home ? candidate_list_add(list, &fresh, fresh.home, by_home, arena, err) : NULL;
}

static int add_files(const struct survey_input *in, struct table *by_home, struct arena *arena,
                     struct candidate_list *list, struct error *err)
{
    for (const struct file_row *row = in->files; row < in->files + in->file_count; row++) {
        struct deepspeed_name name;
        struct candidate *candidate;

        if (!deepspeed_read_name(row->path, &name))
            continue;
        candidate = candidate_for(row->path, by_home, arena, list, err);
        if (!candidate ||
            candidate_add_file(candidate, (struct candidate_file){.row = row, .rank = RANK_NONE},
                               arena, err) < 0)
            return -1;
        candidate->chosen |= input_admits(in, row->path);
    }
    return 0;
}

/* Sets *out to the place of the candidate that the "latest" beside `home` names, if there is one.
 */
static int find_latest(const struct survey_input *in, const char *home, const struct table *by_home,
                       size_t *out, struct error *err)
{
    size_t size = *home ? path_parent_size(home, strlen(home)) : 0;
    const struct file_row *latest = input_find_in(in, home, size, "latest");
    struct buffer path = {0};
    int rc = -1;

    if (!*home || !latest || latest->bytes > LIMIT_PATH)
        return 0;
    if (buffer_append(&path, home, size, err) == 0 &&
        in->read(in->context, latest, &path, err) == 0) {
        while (path.size > size && isspace(path.data[path.size - 1]))
            path.size--;
        rc = buffer_append(&path, "/", 1, err);
    }
    if (rc == 0)
        table_get(by_home, path.data, path.size, out);
    buffer_release(&path);
    return rc;
}

int deepspeed_add(const struct survey_input *in, struct arena *arena, struct candidate_list *list,
                  struct error *err)
{
    const size_t first = list->count;
    struct table by_home = {0};
    bool has_others = false;
    int rc = add_files(in, &by_home, arena, list, err);

    for (size_t i = 0; i < first; i++)
        has_others |= list->items[i].chosen && !list->items[i].aside;
    for (size_t i = first; rc == 0 && i < list->count; i++) {
        struct candidate *candidate = &list->items[i];
        size_t latest = i;

        rc = find_latest(in, candidate->home, &by_home, &latest, err);
        candidate->aside = has_others || path_is_hidden(candidate->home) ||
                           (latest != i && list->items[latest].chosen);
    }
    table_release(&by_home);
    return rc;
}

/* The parallelism that a file of that name comes from, or NULL. */
static const char *parallelism_of(const char *name)
{
    static const char *const kinds[][2] = {
        {"*expert_*_model_states.pt", "expert"},
        {"expp_rank_*_optim_states.pt", "expert"},
        {"layer_*model_states.pt", "pipeline"},
    };
    struct deepspeed_name zero;
    uint64_t rank = 0;

    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (glob_match(kinds[i][0], name))
            return kinds[i][1];
    }
    if (deepspeed_read_name(name, &zero))
        rank = zero.model_parallel_rank;
    else if (text_ends_with(name, "_model_states.pt"))
        (void)path_take_number(name, "mp_rank_", &rank);
    return rank > 0 ? "tensor or pipeline" : NULL;
}

int deepspeed_check_names(const struct survey_input *in, const struct candidate *candidate,
                          struct error *err)
{
    const struct file_row *row = candidate->files->row;
    const size_t size = strlen(candidate->home);

    while (row > in->files && text_starts_with(row[-1].path, candidate->home))
        row--;
    for (; row < in->files + in->file_count && text_starts_with(row->path, candidate->home);
         row++) {
        const char *kind = strchr(row->path + size, '/') ? NULL : parallelism_of(row->path + size);

        if (kind)
            return error_set(err, ERROR_IMPOSSIBLE,
                             "%s shows that the job used %s parallelism, and the files do not say "
                             "how that cut the tensors",
                             row->path, kind);
    }
    return 0;
}
