/* Folders whose files each hold some whole tensors: Hugging Face's, and MindSpore's unified. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/commit/proof.h"
#include "checkpoint/record/file_reader.h"
#include "checkpoint/survey/paths.h"
#include "formats/weight_index.h"

#define UNIFIED_INDEX "param_name_map.json"
#define UNIFIED_REST "hyper_param.safetensors"

struct shard_index {
    const char *path;
    struct weight_index content;
    size_t *tensor_counts; /* For each of its files. */
    bool applies;          /* It names a file that was chosen. */
    struct shard_index *next;
};

void proof_release_indexes(struct proof *proof)
{
    for (struct shard_index *index = proof->indexes; index; index = index->next)
        weight_index_release(&index->content);
    proof->indexes = NULL;
}

static bool is_unified(const struct shard_index *index)
{
    return strcmp(text_base_name(index->path), UNIFIED_INDEX) == 0;
}

/* Other programs also write *.index.json, so only a name that promises weights must parse. */
static int load_index(struct proof *proof, const struct file_row *row, struct error *err)
{
    struct shard_index *index = arena_alloc(&proof->arena, 1, sizeof *index, err);
    struct buffer body = {0};
    int rc;

    if (!index)
        return -1;
    *index = (struct shard_index){.path = row->path, .next = proof->indexes};
    proof->indexes = index;
    rc = file_read_whole(proof->store, row->seq, LIMIT_DOCUMENT, &body, err);
    if (rc == 0)
        rc = weight_index_parse((struct bytes){body.data, body.size}, &index->content, err);
    buffer_release(&body);
    if (rc < 0 && (err->kind == ERROR_BAD_FORMAT || err->kind == ERROR_TOO_LARGE) &&
        !is_unified(index) && !strcasestr(text_base_name(row->path), "safetensors")) {
        weight_index_release(&index->content);
        index->content = (struct weight_index){0};
        return 0;
    }
    if (rc < 0)
        return error_wrap(err, "%s", row->path);
    index->tensor_counts =
        arena_alloc(&proof->arena, index->content.file_count, sizeof *index->tensor_counts, err);
    if (!index->tensor_counts)
        return -1;
    for (size_t i = 0; i < index->content.entry_count; i++)
        index->tensor_counts[index->content.entries[i].file]++;
    return 0;
}

static int compare_with_path(const void *path, const void *file)
{
    return strcmp(path, ((const struct proof_file *)file)->source.path);
}

static struct proof_file *find_file(const struct proof *proof, const char *path)
{
    return bsearch(path, proof->files, proof->file_count, sizeof *proof->files, compare_with_path);
}

/* Whether a rank's file, or one beside the index, could hold the model instead. */
static bool has_other_weights(const struct proof *proof, const char *path)
{
    for (size_t i = 0; i < proof->file_count; i++) {
        if (proof->files[i].rank != RANK_NONE ||
            proof_same_folder(path, proof->files[i].source.path))
            return true;
    }
    return false;
}

static int report_absent(struct proof *proof, const struct shard_index *index,
                         const struct name_sample *absent, struct error *err)
{
    char text[ERROR_MESSAGE_SIZE / 2];

    name_sample_text(absent, text, sizeof text);
    if (!index->applies && (proof->options->files || strstr(index->path, "_tmp/")))
        return 0;
    /* Jobs copy a base model's index, and tools that merge shards leave theirs behind. */
    if (!index->applies && has_other_weights(proof, index->path))
        return proof_warn(proof, err, "stale_index",
                          "%s is ignored: the version has none of its files, %s", index->path,
                          text);
    if (proof->options->allow_missing_tensors)
        return proof_warn(proof, err, "tensors_missing", "%s names files that are absent: %s",
                          index->path, text);
    return error_set_code(err, CODE_MISSING_FILES,
                          "%s names files that the version lacks: %s; upload them and commit again",
                          index->path, text);
}

static int bind_index(struct proof *proof, struct shard_index *index, struct error *err)
{
    struct name_sample absent = {0};

    for (size_t i = 0; i < index->content.file_count; i++) {
        const char *name = index->content.files[i];
        const char *path = arena_format(&proof->arena, err, "%.*s%s",
                                        (int)proof_folder_length(index->path), index->path, name);
        struct proof_file *file = path ? find_file(proof, path) : NULL;

        if (!path)
            return -1;
        if (file) {
            index->applies = true;
            file->index = index;
            file->index_file = i;
        } else if (path_promises_weights(name) && !proof_find_row(proof, path) &&
                   proof_wants(proof, path)) {
            name_sample_add(&absent, path);
        }
    }
    return absent.count ? report_absent(proof, index, &absent, err) : 0;
}

/* The index whose silence about the file counts: one beside it or, failing that, any at all,
 * unless the file is a rank's. NULL if there is none. */
static const struct shard_index *index_over(const struct proof *proof,
                                            const struct proof_file *file)
{
    const struct shard_index *over = NULL;

    for (const struct shard_index *index = proof->indexes; index; index = index->next) {
        if (index->applies && proof_same_folder(index->path, file->source.path))
            return index;
        if (index->applies && file->rank == RANK_NONE && !proof->options->files)
            over = index;
    }
    return over;
}

static int judge_unlisted(struct proof *proof, struct proof_file *file, struct error *err)
{
    const struct shard_index *index = index_over(proof, file);
    const char *path = file->source.path;

    if (!index)
        return 0;
    if (strcmp(text_base_name(path), UNIFIED_REST) == 0 && proof_same_folder(index->path, path)) {
        file->index = index;
        file->index_file = index->content.file_count;
        return 0;
    }
    file->row = NULL;
    return proof_warn(proof, err, "file_not_used",
                      "%s is not named by %s; it is kept, but is no part of the model", path,
                      index->path);
}

/* "model-00002-of-00003.safetensors": where the first number stands, and both values. */
struct shard_number {
    int start, width;
    uint64_t number, total;
};

static bool read_shard_number(const char *path, struct shard_number *out)
{
    const char *name = text_base_name(path), *middle = strstr(name, "-of-"), *start = middle;
    size_t digits;

    if (!middle)
        return false;
    while (start > name && start[-1] >= '0' && start[-1] <= '9')
        start--;
    digits = strspn(middle + 4, "0123456789");
    out->start = (int)(start - path);
    out->width = (int)(middle - start);
    return out->width >= 5 && middle[4 + digits] == '.' &&
           text_parse_u64(start, (size_t)out->width, &out->number) &&
           text_parse_u64(middle + 4, digits, &out->total) && out->number <= out->total;
}

static bool has_shard(const struct proof *proof, const char *path, const struct shard_number *shard,
                      uint64_t number, char sibling[LIMIT_PATH + 1])
{
    snprintf(sibling, LIMIT_PATH + 1, "%.*s%0*" PRIu64 "%s", shard->start, path, shard->width,
             number, path + shard->start + shard->width);
    return proof_find_row(proof, sibling) != NULL;
}

/* With no index, the names still count the shards. If each has its neighbours, all are there. */
static int check_neighbours(const struct proof *proof, const char *path, struct error *err)
{
    char sibling[LIMIT_PATH + 1];
    struct shard_number shard;
    uint64_t last;

    if (!read_shard_number(path, &shard))
        return 0;
    last = shard.total - (shard.total > 0 && has_shard(proof, path, &shard, 0, sibling));
    if ((shard.number <= 1 || has_shard(proof, path, &shard, shard.number - 1, sibling)) &&
        (shard.number >= last || has_shard(proof, path, &shard, shard.number + 1, sibling)))
        return 0;
    return error_set_code(err, CODE_MISSING_FILES,
                          "the version has %s but lacks %s; upload it, or say "
                          "allow_missing=tensors",
                          path, sibling);
}

static bool has_part(const struct proof *proof, const char *path, uint64_t number,
                     char sibling[LIMIT_PATH + 1])
{
    snprintf(sibling, LIMIT_PATH + 1, "%.*spart%" PRIu64 ".safetensors",
             (int)proof_folder_length(path), path, number);
    return proof_find_row(proof, sibling) != NULL;
}

/* The names of unified parts give no total, but they do show a gap after the first. */
static int check_parts(const struct proof *proof, const char *path, struct error *err)
{
    char sibling[LIMIT_PATH + 1];
    uint64_t number;

    if (!path_is_unified_part(path))
        return 0;
    number = strtoull(text_base_name(path) + strlen("part"), NULL, 10);
    if (number == 0 || !has_part(proof, path, 0, sibling) ||
        has_part(proof, path, number - 1, sibling))
        return 0;
    return error_set_code(err, CODE_MISSING_FILES,
                          "the version has %s but lacks %s; upload it with " UNIFIED_INDEX
                          ", or say allow_missing=tensors",
                          path, sibling);
}

int proof_apply_indexes(struct proof *proof, struct error *err)
{
    const struct commit_options *options = proof->options;

    for (size_t i = 0; i < proof->row_count; i++) {
        const struct file_row *row = &proof->rows[i];

        if (proof_may_describe(row) && weight_index_is_named(row->path) &&
            (load_index(proof, row, err) < 0 || bind_index(proof, proof->indexes, err) < 0))
            return -1;
    }
    for (size_t i = 0; i < proof->file_count; i++) {
        struct proof_file *file = &proof->files[i];

        if (!file->index && judge_unlisted(proof, file, err) < 0)
            return -1;
        if (file->row && !file->index && file->rank == RANK_NONE && !options->files &&
            !options->allow_missing_tensors &&
            (check_neighbours(proof, file->source.path, err) < 0 ||
             check_parts(proof, file->source.path, err) < 0))
            return -1;
    }
    return 0;
}

static int report_lacking(struct proof *proof, const struct proof_file *file,
                          const struct file_record *record, struct error *err)
{
    const struct weight_index *content = &file->index->content;
    char text[ERROR_MESSAGE_SIZE / 2];
    struct table present = {0};
    struct name_sample lacking = {0};
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < record->piece_count; i++)
        rc = table_put_text(&present, record->pieces[i].tensor.name, i, err);
    for (size_t i = 0; rc == 0 && i < content->entry_count; i++) {
        if (content->entries[i].file == file->index_file &&
            !table_get_text(&present, content->entries[i].tensor, NULL))
            name_sample_add(&lacking, content->entries[i].tensor);
    }
    table_release(&present);
    if (rc < 0)
        return -1;
    name_sample_text(&lacking, text, sizeof text);
    if (proof->options->allow_missing_tensors)
        return proof_warn(proof, err, "tensors_missing", "%s lacks %s, which %s puts there",
                          file->source.path, text, file->index->path);
    return error_set_code(err, CODE_MISSING_TENSORS,
                          "%s lacks %s, which %s puts there; upload the file that belongs to this "
                          "index, or say allow_missing=tensors",
                          file->source.path, text, file->index->path);
}

int proof_check_shard(struct proof *proof, struct proof_file *file,
                      const struct file_record *record, struct error *err)
{
    const struct shard_index *index = file->index;
    bool listed = file->index_file < index->content.file_count;
    struct version_source *source = &file->source;
    struct name_sample stale = {0}, unmerged = {0};
    char text[ERROR_MESSAGE_SIZE / 2];
    size_t capacity = 0, found = 0;

    for (size_t i = 0; i < record->piece_count; i++) {
        const struct tensor *tensor = &record->pieces[i].tensor;
        const char *home = weight_index_file(&index->content, tensor->name);

        if (!home) {
            if (!listed && !tensor_is_value(tensor))
                name_sample_add(&unmerged, tensor->name);
        } else if (listed && strcmp(home, index->content.files[file->index_file]) == 0) {
            found++;
        } else {
            if (arena_reserve(&proof->arena, &source->skipped, &capacity, stale.count + 1,
                              sizeof *source->skipped, err) < 0)
                return -1;
            source->skipped[source->skipped_count++] = (uint32_t)i;
            name_sample_add(&stale, tensor->name);
        }
    }
    if (stale.count &&
        proof_warn(proof, err, "stale_shard", "%s also holds %s; the copies that %s names are used",
                   source->path, name_sample_text(&stale, text, sizeof text), index->path) < 0)
        return -1;
    if (unmerged.count &&
        proof_warn(proof, err, "unmerged_tensors",
                   "%s holds %s, which MindSpore did not merge: they may be only rank 0's slices",
                   source->path, name_sample_text(&unmerged, text, sizeof text)) < 0)
        return -1;
    if (listed && found < index->tensor_counts[file->index_file])
        return report_lacking(proof, file, record, err);
    return 0;
}
