#include "checkpoint/survey/distcp.h"

#include <string.h>

#include "base/table.h"
#include "base/text.h"
#include "checkpoint/record/file_record.h"
#include "checkpoint/survey/paths.h"
#include "formats/pytorch/distcp.h"

struct distcp_folders {
    struct candidate_list *list;
    struct table by_home;
    struct arena *arena;
};

static bool is_part(const struct file_row *row)
{
    enum file_kind kind = file_kind_from_name(row->format);

    return kind == FILE_KIND_DISTCP ||
           (kind == FILE_KIND_TORCH && text_ends_with(row->path, ".distcp"));
}

static struct candidate *folder_of(const struct distcp_folders *folders, const char *path)
{
    size_t place;

    return table_get(&folders->by_home, path, path_folder_size(path), &place)
               ? &folders->list->items[place]
               : NULL;
}

static struct candidate *add_folder(struct distcp_folders *folders, const char *path,
                                    struct error *err)
{
    size_t size = path_folder_size(path);
    const char *home = arena_copy(folders->arena, path, size, err);
    struct candidate fresh = {.kind = CANDIDATE_DISTCP, .home = home};

    if (!home)
        return NULL;
    /* Accelerate saves optimizer_0/ beside pytorch_model_fsdp_0/. */
    fresh.aside =
        path_is_hidden(home) || text_starts_with(home + path_parent_size(home, size), "optimizer");
    return candidate_list_add(folders->list, &fresh, home, &folders->by_home, folders->arena, err);
}

static int add_file(const struct survey_input *in, struct distcp_folders *folders,
                    const struct file_row *row, struct error *err)
{
    struct candidate *candidate = folder_of(folders, row->path);

    if (!candidate && !(candidate = add_folder(folders, row->path, err)))
        return -1;
    candidate->chosen |= input_admits(in, row->path);
    return candidate_add_file(candidate, (struct candidate_file){.row = row, .rank = RANK_NONE},
                              folders->arena, err);
}

/* Other programs also write files of this name. */
static int add_lone_metadata(const struct survey_input *in, struct distcp_folders *folders,
                             const struct file_row *row, struct error *err)
{
    struct buffer body = {0};
    int rc = in->read(in->context, row, &body, err);
    bool is_meant = rc == 0 && distcp_is_metadata((struct bytes){body.data, body.size});

    buffer_release(&body);
    if (rc < 0 && err->kind != ERROR_TOO_LARGE)
        return -1;
    return is_meant ? add_file(in, folders, row, err) : 0;
}

int distcp_add(const struct survey_input *in, struct arena *arena, struct candidate_list *list,
               struct error *err)
{
    struct distcp_folders folders = {.list = list, .arena = arena};
    const struct file_row *end = in->files + in->file_count;
    int rc = 0;

    for (const struct file_row *row = in->files; rc == 0 && row < end; row++) {
        if (is_part(row))
            rc = add_file(in, &folders, row, err);
    }
    for (const struct file_row *row = in->files; rc == 0 && row < end; row++) {
        if (strcmp(text_base_name(row->path), DISTCP_METADATA) == 0 &&
            !folder_of(&folders, row->path))
            rc = add_lone_metadata(in, &folders, row, err);
    }
    table_release(&folders.by_home);
    return rc;
}

static bool may_be_main(const struct survey_input *in, const struct candidate *candidate)
{
    return candidate->chosen && !candidate->pickled && (!candidate->aside || in->glob);
}

struct candidate *distcp_choose_main(const struct survey_input *in,
                                     const struct candidate_list *list)
{
    struct candidate *top = NULL, *end = list->items + list->count;

    for (struct candidate *at = list->items; at < end; at++) {
        if (may_be_main(in, at) && (!top || strlen(at->home) < strlen(top->home)))
            top = at;
    }
    for (const struct candidate *at = list->items; top && at < end; at++) {
        if (may_be_main(in, at) &&
            (at->kind != CANDIDATE_DISTCP || !text_starts_with(at->home, top->home)))
            return NULL;
    }
    return top;
}
