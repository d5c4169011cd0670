/* Which of an attempt's files may hold its weights, by their paths and states alone. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/glob.h"
#include "base/text.h"
#include "checkpoint/commit/proof.h"
#include "checkpoint/survey/paths.h"

size_t proof_folder_length(const char *path)
{
    return (size_t)(text_base_name(path) - path);
}

bool proof_same_folder(const char *a, const char *b)
{
    size_t length = proof_folder_length(a);

    return proof_folder_length(b) == length && memcmp(a, b, length) == 0;
}

const struct file_row *proof_find_row(const struct proof *proof, const char *path)
{
    size_t low = 0, high = proof->row_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(proof->rows[middle].path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < proof->row_count && strcmp(proof->rows[low].path, path) == 0; low++) {
        if (proof->rows[low].state == FILE_WHOLE)
            return &proof->rows[low];
    }
    return NULL;
}

bool proof_may_describe(const struct file_row *row)
{
    return row->state == FILE_WHOLE && !text_starts_with(text_base_name(row->path), "._");
}

bool proof_wants(const struct proof *proof, const char *path)
{
    const char *glob = proof->options->files;

    return !glob || glob_match(glob, path) || glob_match(glob, text_base_name(path));
}

/* A rank that died while it uploaded is as absent as one that never began. */
static bool may_go_without(const struct proof *proof, const char *path)
{
    struct error ignored;
    int64_t rank;

    if (!path_promises_weights(path) || path_rank(path, &rank, &ignored) < 0)
        return false;
    return rank != RANK_NONE && (proof->options->allow_missing_ranks || !proof_wants(proof, path));
}

static int check_finished(struct proof *proof, const struct file_row *row, struct error *err)
{
    if (row->state == FILE_ARRIVING)
        return error_set_code(err, CODE_UPLOAD_IN_PROGRESS,
                              "%s is still arriving; commit again when its upload has ended",
                              row->path);
    if (row->state != FILE_INTERRUPTED || proof_find_row(proof, row->path))
        return 0;
    if (may_go_without(proof, row->path))
        return proof_warn(proof, err, "upload_dropped",
                          "the upload of %s was interrupted, and the version goes without it",
                          row->path);
    return error_set_code(err, CODE_UPLOAD_INTERRUPTED,
                          "the upload of %s was interrupted after %" PRIu64 " bytes; continue it "
                          "with curl -C, send it again, or DELETE the file",
                          row->path, row->received);
}

int proof_check_uploads(struct proof *proof, struct error *err)
{
    for (size_t i = 0; i < proof->row_count; i++) {
        if (proof->rows[i].contested)
            return error_set_code(err, CODE_MIXED_ATTEMPTS,
                                  "other bytes were offered for %s, so two launches may be writing "
                                  "this version; give each its own attempt=ID, or DELETE the file "
                                  "or the version and upload again",
                                  proof->rows[i].path);
    }
    for (size_t i = 0; i < proof->row_count; i++) {
        if (check_finished(proof, &proof->rows[i], err) < 0)
            return -1;
    }
    return 0;
}

static bool holds_weights(const struct file_row *row)
{
    enum file_kind kind = file_kind_from_name(row->format);

    return row->state == FILE_WHOLE && (kind == FILE_KIND_CKPT || kind == FILE_KIND_SAFETENSORS ||
                                        kind == FILE_KIND_UNVERIFIED);
}

static void gather_files(struct proof *proof, bool by_base_name)
{
    const char *glob = proof->options->files;

    proof->file_count = 0;
    for (size_t i = 0; i < proof->row_count; i++) {
        const struct file_row *row = &proof->rows[i];

        if (holds_weights(row) &&
            (!glob || glob_match(glob, by_base_name ? text_base_name(row->path) : row->path)))
            proof->files[proof->file_count++] = (struct proof_file){
                .row = row,
                .rank = row->rank,
                .source = {.path = row->path},
                .locked = file_kind_from_name(row->format) == FILE_KIND_UNVERIFIED,
            };
    }
}

/* MindSpore renames such a folder once every rank has saved. */
static bool is_in_unfinished_folder(const char *path)
{
    return strstr(path, "_tmp/") != NULL;
}

static bool is_parameter_servers(const char *path)
{
    const char *name = text_base_name(path);
    size_t digits;

    if (!text_starts_with(name, "PServer_"))
        return false;
    name += strlen("PServer_");
    digits = strspn(name, "0123456789");
    return digits > 0 && name[digits] == '_';
}

static size_t count_files(const struct proof *proof, bool (*test)(const char *path))
{
    size_t count = 0;

    for (size_t i = 0; i < proof->file_count; i++)
        count += test(proof->files[i].source.path);
    return count;
}

static int set_aside(struct proof *proof, bool (*test)(const char *path), const char *code,
                     const char *reason, struct error *err)
{
    size_t kept = 0;

    /* The user asked for exactly these. */
    if (proof->options->files && count_files(proof, test) == proof->file_count)
        return 0;
    for (size_t i = 0; i < proof->file_count; i++) {
        const char *path = proof->files[i].source.path;

        if (!test(path))
            proof->files[kept++] = proof->files[i];
        else if (proof_warn(proof, err, code, "%s %s; it is kept, but is no part of the model",
                            path, reason) < 0)
            return -1;
    }
    proof->file_count = kept;
    return 0;
}

int proof_choose_files(struct proof *proof, struct error *err)
{
    const char *glob = proof->options->files;

    proof->files = arena_alloc(&proof->arena, proof->row_count, sizeof *proof->files, err);
    if (!proof->files)
        return -1;
    gather_files(proof, false);
    if (glob && proof->file_count == 0)
        gather_files(proof, true);
    if (glob && proof->file_count == 0)
        return error_set_code(err, CODE_NO_FILES_MATCH,
                              "files=%s matches no weights file; the manifest lists the paths, "
                              "and * also matches slashes",
                              glob);
    if (!glob && proof->file_count > 0 &&
        count_files(proof, is_in_unfinished_folder) == proof->file_count)
        return error_set_code(err, CODE_UNFINISHED_SAVE,
                              "%s lies in a _tmp folder, which MindSpore renames once a save is "
                              "complete; upload a finished save, or vouch for this one with "
                              "files=GLOB",
                              proof->files[0].source.path);
    if (set_aside(proof, is_in_unfinished_folder, "unfinished_save",
                  "lies in the _tmp folder of a save that never finished", err) < 0 ||
        set_aside(proof, is_parameter_servers, "parameter_server",
                  "is a parameter server's file, not a worker's", err) < 0)
        return -1;
    return 0;
}

static int compare_files(const void *left, const void *right)
{
    const struct version_source *a = &((const struct proof_file *)left)->source;
    const struct version_source *b = &((const struct proof_file *)right)->source;

    /* Unsigned, RANK_NONE is the largest. */
    if (a->rank != b->rank)
        return (uint64_t)a->rank < (uint64_t)b->rank ? -1 : 1;
    return strcmp(a->path, b->path);
}

void proof_sort_files(struct proof *proof)
{
    size_t kept = 0;

    proof->ranked = false;
    for (size_t i = 0; i < proof->file_count; i++) {
        if (!proof->files[i].row)
            continue;
        proof->ranked |= proof->files[i].rank != RANK_NONE;
        proof->files[kept++] = proof->files[i];
    }
    proof->file_count = kept;
    for (size_t i = 0; i < kept; i++)
        proof->files[i].source.rank = proof->ranked ? proof->files[i].rank : 0;
    qsort(proof->files, kept, sizeof *proof->files, compare_files);
}
