#include "checkpoint/survey/candidate.h"

#include <stdlib.h>
#include <string.h>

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
