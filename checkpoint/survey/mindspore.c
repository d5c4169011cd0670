#include "checkpoint/survey/mindspore.h"

#include <string.h>
#include <strings.h>

#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/record/file_record.h"
#include "checkpoint/survey/paths.h"

/* Of all the different strategy files of one version. */
enum { STRATEGY_BYTES_MAX = 1 << 30 };

bool mindspore_is_unfinished(const char *path)
{
    return strstr(path, "_tmp/") != NULL;
}

bool mindspore_is_parameter_servers(const char *path)
{
    uint64_t number;
    const char *rest = path_take_number(text_base_name(path), "PServer_", &number);

    return rest && *rest == '_';
}

bool mindspore_is_unified_part(const char *path)
{
    uint64_t number;
    const char *rest = path_take_number(text_base_name(path), "part", &number);

    return rest && strcasecmp(rest, ".safetensors") == 0;
}

bool mindspore_is_unlisted(const char *path)
{
    return strcmp(text_base_name(path), MINDSPORE_UNLISTED) == 0;
}

static bool holds_for_all(bool (*test)(const char *path), const struct candidate_file *files,
                          size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!test(files[i].row->path))
            return false;
    }
    return count > 0;
}

int mindspore_set_aside(const struct survey_input *in, struct candidate_file *files, size_t *count,
                        struct warnings *warnings, struct error *err)
{
    bool unfinished = holds_for_all(mindspore_is_unfinished, files, *count);
    bool servers = holds_for_all(mindspore_is_parameter_servers, files, *count);
    size_t kept = 0;

    if (unfinished && !in->glob)
        return error_set_code(err, CODE_UNFINISHED_SAVE,
                              "%s lies in a _tmp folder, which MindSpore renames once a save is "
                              "complete; upload a finished save, or vouch for this one with "
                              "files=GLOB",
                              files->row->path);
    for (size_t i = 0; i < *count; i++) {
        const char *path = files[i].row->path;
        int rc = 0;

        if (!unfinished && mindspore_is_unfinished(path))
            rc = warnings_add(warnings, err, "unfinished_save",
                              "%s lies in the _tmp folder of a save that never finished; it is "
                              "kept, but is no part of a model",
                              path);
        else if (!(servers && in->glob) && mindspore_is_parameter_servers(path))
            rc = warnings_add(warnings, err, "parameter_server",
                              "%s is a parameter server's file, not a worker's; it is kept, but is "
                              "no part of a model",
                              path);
        else
            files[kept++] = files[i];
        if (rc < 0)
            return -1;
    }
    *count = kept;
    return 0;
}

int mindspore_check_part(const struct survey_input *in, const char *path, struct error *err)
{
    if (!mindspore_is_unified_part(path) ||
        input_find_in(in, path, path_folder_size(path), MINDSPORE_INDEX))
        return 0;
    return error_set_code(err, CODE_MISSING_FILES,
                          "%s has no " MINDSPORE_INDEX " beside it, so nothing shows that every "
                          "part is here; upload that file, or say allow_missing=tensors",
                          path);
}

static bool is_known_strategy(const struct file_row *file)
{
    return file && file_kind_from_name(file->format) == FILE_KIND_STRATEGY;
}

static bool may_be_strategy(const struct survey_input *in, const struct file_row *file,
                            bool every_json)
{
    if (is_known_strategy(file))
        return true;
    /* A protobuf strategy can say more than its JSON twin, whose nested maps are flattened. */
    return text_ends_with_nocase(file->path, ".json") && !path_is_macos_companion(file->path) &&
           file->bytes <= LIMIT_DOCUMENT && (every_json || strcasestr(file->path, "strategy")) &&
           !is_known_strategy(
               input_find_in(in, file->path, strlen(file->path) - strlen(".json"), ".ckpt"));
}

/* Leaves *out empty if the file is no strategy. */
static int read_strategy(const struct survey_input *in, const struct file_row *file,
                         struct arena *arena, struct bytes *out, struct error *err)
{
    static const char mark[] = "parallel_layout_item";
    enum strategy_file_kind kind = STRATEGY_FILE_NONE;
    struct buffer body = {0};
    int rc = in->read(in->context, file, &body, err);

    if (rc == 0 && is_known_strategy(file))
        kind = STRATEGY_FILE_STRATEGY;
    else if (rc == 0 && body.size > 0 && memmem(body.data, body.size, mark, strlen(mark)))
        rc = strategy_identify((struct bytes){body.data, body.size}, &kind, err);
    if (rc == 0 && kind == STRATEGY_FILE_STRATEGY) {
        *out = (struct bytes){arena_copy(arena, body.data, body.size, err), body.size};
        rc = out->data ? 0 : -1;
    }
    buffer_release(&body);
    if (rc == 0 && arena->bytes > STRATEGY_BYTES_MAX)
        rc = error_set(err, ERROR_TOO_LARGE,
                       "the strategy files exceed %d bytes together; store one per stage as a "
                       "layout and name it with layout=NAME",
                       STRATEGY_BYTES_MAX);
    return rc < 0 ? error_wrap(err, "%s", file->path) : 0;
}

int mindspore_list_strategies(const struct survey_input *in, bool every_json, struct arena *arena,
                              struct strategy_list *out, struct error *err)
{
    struct strategy_list list = {arena_alloc(arena, in->file_count, sizeof *list.files, err), 0};
    struct bytes *bodies = arena_alloc(arena, in->file_count, sizeof *bodies, err);
    struct table by_digest = {0}; /* Every rank of a stage writes the same file; it is read once. */
    int rc = list.files && bodies ? 0 : -1;

    for (size_t i = 0; rc == 0 && i < in->file_count; i++) {
        const struct file_row *file = &in->files[i];
        size_t first = i;

        if (!may_be_strategy(in, file, every_json))
            continue;
        if (!table_get(&by_digest, &file->digest, sizeof file->digest, &first) &&
            (read_strategy(in, file, arena, &bodies[i], err) < 0 ||
             table_put(&by_digest, &file->digest, sizeof file->digest, i, err) < 0))
            rc = -1;
        else if (bodies[first].data)
            list.files[list.count++] = (struct strategy_file){file->path, bodies[first]};
    }
    table_release(&by_digest);
    if (rc == 0)
        *out = list;
    return rc;
}
