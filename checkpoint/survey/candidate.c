#include "checkpoint/survey/candidate.h"
#include "base/limits.h"

#include <stdlib.h>
#include <string.h>

struct candidate *candidate_list_add(struct candidate_list *list, const struct candidate *fresh,
                                     const char *key, struct table *by_key, struct arena *arena,
                                     struct error *err)
{
    if (list->count >= LIMIT_MODELS) {
        error_record(err, CODE_TOO_LARGE,
                     "a version holds at most %d models; upload the folders as several versions",
                     LIMIT_MODELS);
        return NULL;
    }
    if (arena_reserve(arena, &list->items, &list->capacity, list->count + 1, sizeof *fresh, err) <
            0 ||
        table_put_text(by_key, key, list->count, err) < 0)
        return NULL;
    list->items[list->count] = *fresh;
    return &list->items[list->count++];
}

int candidate_add_file(struct candidate *candidate, struct candidate_file file, struct arena *arena,
                       struct error *err)
{
    if (arena_reserve(arena, &candidate->files, &candidate->capacity, candidate->file_count + 1,
                      sizeof file, err) < 0)
        return -1;
    candidate->files[candidate->file_count++] = file;
    return 0;
}

static int compare_files(const void *left, const void *right)
{
    const struct candidate_file *a = left, *b = right;

    /* Unsigned, RANK_NONE is the largest. */
    if (a->rank != b->rank)
        return (uint64_t)a->rank < (uint64_t)b->rank ? -1 : 1;
    return strcmp(a->row->path, b->row->path);
}

void candidate_sort(struct candidate *candidate)
{
    if (candidate->file_count == 0)
        return;
    qsort(candidate->files, candidate->file_count, sizeof *candidate->files, compare_files);
    candidate->ranked = candidate->files[0].rank != RANK_NONE;
}

const char *candidate_path(const struct candidate *candidate)
{
    return candidate->file_count ? candidate->files[0].row->path : candidate->index->path;
}

bool candidate_is_described(const struct candidate *candidate)
{
    return candidate->kind == CANDIDATE_DISTCP || candidate->kind == CANDIDATE_ZERO;
}
