#include "checkpoint/plan/version_files.h"

#include <string.h>

#include "base/checked.h"
#include "base/glob.h"
#include "base/text.h"

int version_files_load(const struct version *version, struct arena *arena,
                       struct version_files *out, struct error *err)
{
    struct file_row *rows = NULL;
    size_t count = 0, kept = 0;

    if (index_files_list(version->store->index, version->row.seq, arena, &rows, &count, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        if (rows[i].state == FILE_WHOLE)
            rows[kept++] = rows[i];
    }
    *out = (struct version_files){rows, kept};
    return 0;
}

int version_files_settled(const struct version *version, struct arena *arena,
                          struct version_record *out, struct error *err)
{
    struct buffer encoded = {0};
    int rc = index_version_record(version->store->index, version->row.seq, &encoded, err);

    if (rc == 0)
        rc = version_record_decode((struct bytes){encoded.data, encoded.size}, arena, out, err);
    buffer_release(&encoded);
    return rc;
}

static bool is_config(const struct file_row *row)
{
    return strcmp(text_base_name(row->path), "config.json") == 0;
}

static size_t depth_of(const char *path)
{
    size_t depth = 0;

    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

static bool folder_holds_weights(const char *path, const struct version_record *settled)
{
    size_t size = (size_t)(text_base_name(path) - path);

    for (size_t i = 0; i < settled->source_count; i++) {
        if (strncmp(settled->sources[i].path, path, size) != 0)
            return false;
    }
    return settled->source_count > 0;
}

static const struct file_row *config_over_weights(const struct version_files *files,
                                                  const struct version_record *settled)
{
    const struct file_row *best = NULL;

    for (size_t i = 0; i < files->count; i++) {
        const struct file_row *row = &files->rows[i];

        if (is_config(row) && folder_holds_weights(row->path, settled) &&
            (!best || depth_of(row->path) > depth_of(best->path)))
            best = row;
    }
    return best;
}

static int topmost_config(const struct version_files *files, const struct file_row **out,
                          struct error *err)
{
    const struct file_row *best = NULL, *rival = NULL;

    for (size_t i = 0; i < files->count; i++) {
        const struct file_row *row = &files->rows[i];

        if (!is_config(row))
            continue;
        if (!best || depth_of(row->path) < depth_of(best->path)) {
            best = row;
            rival = NULL;
        } else if (depth_of(row->path) == depth_of(best->path) &&
                   !digest_equal(&row->digest, &best->digest)) {
            rival = row;
        }
    }
    if (rival)
        return error_set_code(err, CODE_CONFIG_AMBIGUOUS,
                              "\"%s\" and \"%s\" could both be the model's config; name a version "
                              "that has one with config=RUN/VERSION",
                              best->path, rival->path);
    *out = best;
    return 0;
}

int version_files_config(const struct version *version, const struct version_files *files,
                         const struct file_row **out, struct error *err)
{
    struct version_record settled = {0};
    struct arena arena = {0};
    size_t count = 0;
    int rc = 0;

    for (size_t i = 0; i < files->count; i++)
        count += is_config(&files->rows[i]);
    /* The record can be large, and one config leaves no choice. */
    if (count > 1)
        rc = version_files_settled(version, &arena, &settled, err);
    if (rc == 0) {
        *out = config_over_weights(files, &settled);
        rc = *out ? 0 : topmost_config(files, out, err);
    }
    arena_release(&arena);
    return rc;
}

static bool matches_any(const char *const *patterns, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (glob_match(patterns[i], name))
            return true;
    }
    return false;
}

bool version_files_have_hf_entry(const struct version_files *files)
{
    static const char *const entries[] = {
        "model.safetensors", "model.*.safetensors",       "*.index.json",       "adapter_model.*",
        "model_index.json",  "diffusion_pytorch_model.*", "pytorch_model*.bin",
    };

    for (size_t i = 0; i < files->count; i++) {
        const char *path = files->rows[i].path;

        if (!strchr(path, '/') && matches_any(entries, COUNT_OF(entries), path))
            return true;
    }
    return false;
}

bool version_files_is_hf_companion(const char *name)
{
    static const char *const companions[] = {
        "*config.json", "tokenizer*",  "special_tokens_map.json",
        "vocab*",       "merges.txt",  "added_tokens.json",
        "*.model",      "*.tiktoken",  "chat_template*",
        "*.spm",        "tekken.json", "*.py",
        "README*",      "LICENSE*",    "NOTICE*",
    };

    return name[0] != '.' && matches_any(companions, COUNT_OF(companions), name);
}
