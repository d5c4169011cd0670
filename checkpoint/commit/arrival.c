#include "checkpoint/commit/arrival.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/mem.h"
#include "checkpoint/survey/steps.h"

/* The ranks of one save upload together or in turn, while a restarted job must first train up to
 * that step again. The index knows only when a file's upload ended, so the pause that is
 * allowed grows by the time that a slow link needs for the file. */
enum { MINUTE_MS = 60 * 1000, PAUSE_MS = 10 * MINUTE_MS, SLOW_BYTES_PER_MS = 10 * 1000 };

struct arrival {
    const struct file_row *row;
    bool tells_step;
};

static int compare_times(const void *left, const void *right)
{
    const struct arrival *a = left, *b = right;

    return (a->row->updated_at > b->row->updated_at) - (a->row->updated_at < b->row->updated_at);
}

static int check_pauses(const struct arrival *files, size_t count, size_t telling,
                        struct error *err)
{
    size_t told = 0;

    for (size_t i = 1; i < count; i++) {
        const struct file_row *early = files[i - 1].row, *late = files[i].row;
        int64_t pause = late->updated_at - early->updated_at;

        told += files[i - 1].tells_step;
        if ((told == 0 || told == telling) && pause > PAUSE_MS + late->bytes / SLOW_BYTES_PER_MS)
            return error_set_code(err, CODE_MIXED_ATTEMPTS,
                                  "%.300s arrived %" PRId64 " minutes after %.300s, and no step "
                                  "counter shows that they are of one save; give each launch's "
                                  "uploads their own attempt=ID or, if they are of one save, say "
                                  "allow=late_ranks",
                                  late->path, pause / MINUTE_MS, early->path);
    }
    return 0;
}

int arrival_check(const struct candidate *candidate, const bool *counted, struct error *err)
{
    struct arrival *files = mem_alloc(candidate->file_count, sizeof *files, err);
    size_t count = 0, telling = 0;
    struct step_name step;
    int rc;

    if (!files)
        return -1;
    for (; count < candidate->file_count && candidate->files[count].rank != RANK_NONE; count++) {
        const struct file_row *row = candidate->files[count].row;

        files[count] = (struct arrival){row, counted[count] ||
                                                 steps_read(row->path, strlen(row->path), &step)};
        telling += files[count].tells_step;
    }
    qsort(files, count, sizeof *files, compare_times);
    rc = check_pauses(files, count, telling, err);
    mem_free(files);
    return rc;
}
