#include "checkpoint/survey/mindformers.h"

#include <stdio.h>
#include <string.h>

#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/survey/paths.h"
#include "layouts/mindspore/mindformers.h"

void mindformers_assign_ranks(struct candidate_file *files, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t rank, world;

        if (files[i].rank == RANK_NONE &&
            mindformers_file_rank(files[i].row->path, &rank, &world) && world > 1)
            files[i].rank = rank;
    }
}

static int parse_metadata(const struct survey_input *in, const struct file_row *file,
                          struct layout **out, struct error *err)
{
    struct buffer body = {0};
    int rc = 0;

    if (in->read(in->context, file, &body, err) < 0 ||
        mindformers_parse((struct bytes){body.data, body.size}, out, err) < 0)
        rc = error_wrap(err, "%s", file->path);
    buffer_release(&body);
    return rc;
}

static int take_storage_ranks(const struct layout *layout, const char *metadata,
                              struct candidate *candidate, struct error *err)
{
    for (size_t i = 0; i < candidate->file_count; i++) {
        struct candidate_file *file = &candidate->files[i];
        uint32_t rank, world;

        if (path_same_folder(file->row->path, metadata) &&
            mindformers_storage_rank(layout, file->row->path, &rank))
            file->rank = rank;
        else if (file->rank != RANK_NONE || mindformers_file_rank(file->row->path, &rank, &world))
            return error_set_code(err, CODE_LAYOUT_MISMATCH,
                                  "%s is no file of the save that %s describes; choose the files "
                                  "of one save with files=GLOB",
                                  file->row->path, metadata);
    }
    candidate_sort(candidate);
    return 0;
}

int mindformers_read(const struct survey_input *in, struct candidate *candidate,
                     struct layout **layout, const char **found, struct error *err)
{
    const struct file_row *metadata;
    const char *first = NULL;
    bool several = false;

    for (size_t i = 0; i < candidate->file_count; i++) {
        uint32_t rank, world;

        if (mindformers_file_rank(candidate->files[i].row->path, &rank, &world)) {
            first = first ? first : candidate->files[i].row->path;
            several |= world > 1;
        }
    }
    if (!first)
        return 0;
    metadata = input_find_in(in, first, path_folder_size(first), MINDFORMERS_METADATA);
    if (metadata && parse_metadata(in, metadata, layout, err) < 0)
        return -1;
    if (metadata && *layout) {
        *found = metadata->path;
        return take_storage_ranks(*layout, metadata->path, candidate, err);
    }
    /* Even with ranks=: the ranks may all have uploaded before rank 0 has sent the metadata. */
    if (several)
        return error_set_code(err, CODE_LAYOUT_REQUIRED,
                              "%s is one rank's part of a MindFormers save, which only its "
                              "%.*s" MINDFORMERS_METADATA
                              " explains; upload that file, or name a layout with layout=NAME",
                              first, (int)path_folder_size(first), first);
    return 0;
}

void mindformers_mark_ranks(const struct survey_input *in, const struct layout *layout,
                            const char *metadata, bool *present, uint32_t count)
{
    for (uint32_t rank = 0; rank < count; rank++)
        present[rank] = true;
    for (size_t i = 0; i < mindformers_file_count(layout); i++) {
        char path[2 * LIMIT_PATH];
        uint32_t rank;

        snprintf(path, sizeof path, "%.*s%s", (int)path_folder_size(metadata), metadata,
                 mindformers_file_name(layout, i));
        if (!input_find(in, path) && input_admits(in, path) &&
            mindformers_storage_rank(layout, path, &rank) && rank < count)
            present[rank] = false;
    }
}

bool mindformers_is_metadata(const struct survey_input *in, const struct file_row *file)
{
    size_t size = path_folder_size(file->path);
    const struct file_row *other = file, *end = in->files + in->file_count;
    uint32_t rank, world;

    if (strcmp(file->path + size, MINDFORMERS_METADATA) != 0)
        return false;
    while (other > in->files && strncmp(other[-1].path, file->path, size) == 0)
        other--;
    for (; other < end && strncmp(other->path, file->path, size) == 0; other++) {
        if (!strchr(other->path + size, '/') && mindformers_file_rank(other->path, &rank, &world))
            return true;
    }
    return false;
}
