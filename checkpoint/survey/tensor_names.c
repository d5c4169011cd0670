#include "checkpoint/survey/tensor_names.h"

#include "base/checked.h"

static int read_files(const struct survey_input *in, struct tensor_names *names, size_t end,
                      struct error *err)
{
    struct arena scratch = {0};
    int rc = 0;

    for (; rc == 0 && names->files_read < end; names->files_read++) {
        struct weights_summary summary = {0};

        arena_reset(&scratch);
        rc = in->summarize(in->context, names->files[names->files_read].row, &scratch, &summary,
                           err);
        for (size_t i = 0; rc == 0 && i < summary.count; i++) {
            const char *copy;

            if (table_get_text(&names->table, summary.names[i], NULL))
                continue;
            copy = arena_strdup(&names->arena, summary.names[i], err);
            rc = copy ? table_put_text(&names->table, copy, 0, err) : -1;
        }
    }
    arena_release(&scratch);
    return rc;
}

static bool has_any(const struct tensor_names *names, const struct weights_summary *summary)
{
    for (size_t i = 0; i < summary->count; i++) {
        if (table_get_text(&names->table, summary->names[i], NULL))
            return true;
    }
    return false;
}

int tensor_names_repeated(const struct survey_input *in, struct tensor_names *names,
                          const struct file_row *file, bool *out, struct error *err)
{
    struct weights_summary summary = {0};
    struct arena arena = {0};
    int rc = in->summarize(in->context, file, &arena, &summary, err);

    /* A merged model shows itself against the first of a job's thousands of files. */
    while (rc == 0 && !(*out = has_any(names, &summary)) && names->files_read < names->file_count)
        rc = read_files(in, names, min_u64(2 * names->files_read + 1, names->file_count), err);
    arena_release(&arena);
    return rc;
}

void tensor_names_release(struct tensor_names *names)
{
    table_release(&names->table);
    arena_release(&names->arena);
}
