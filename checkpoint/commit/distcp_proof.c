#include "checkpoint/commit/distcp_proof.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/name_sample.h"
#include "base/text.h"
#include "checkpoint/commit/described_proof.h"
#include "checkpoint/survey/distcp_values.h"
#include "checkpoint/survey/paths.h"

#define KEEP_ANYWAY "or say allow_missing=tensors to keep the files without a model"

/* A chunk that waits for its file's record to be read. */
struct wanted_chunk {
    const struct distcp_item *item;
    const struct distcp_chunk *chunk;
    struct described_piece *piece;
    struct wanted_chunk *next; /* Of the same file. */
};

struct distcp_folder {
    const struct model_task *task;
    const struct file_row *metadata_file;
    struct distcp_metadata metadata;
    /* For each file of the metadata. */
    const struct file_row **rows;
    struct wanted_chunk **wanted;
    struct description description;
    bool is_broken; /* PyTorch could not load it either. */
    struct arena arena;
};

static const struct file_row *find_beside(const struct distcp_folder *folder, const char *name)
{
    const char *home = folder->task->candidate->home;

    return input_find_in(folder->task->survey->in, home, strlen(home), name);
}

static int read_metadata(struct distcp_folder *folder, struct error *err)
{
    const char *home = folder->task->candidate->home;

    folder->metadata_file = find_beside(folder, DISTCP_METADATA);
    if (!folder->metadata_file && find_beside(folder, DISTCP_FIRST_RANK_METADATA))
        return error_set(err, ERROR_IMPOSSIBLE,
                         "%s" DISTCP_FIRST_RANK_METADATA " describes only one rank, and nothing "
                         "says how many there were; save with use_collectives=True",
                         home);
    folder->is_broken = !folder->metadata_file;
    if (folder->is_broken)
        return error_set_code(err, CODE_MISSING_FILES,
                              "%s" DISTCP_METADATA " is missing. PyTorch writes it last, and a "
                              "shell's * skips it; upload it, " KEEP_ANYWAY,
                              home);
    return distcp_load_metadata(folder->task->store, folder->metadata_file, &folder->arena,
                                &folder->metadata, err);
}

static int find_files(struct distcp_folder *folder, struct error *err)
{
    const struct distcp_metadata *metadata = &folder->metadata;
    char text[ERROR_MESSAGE_SIZE / 2];
    struct name_sample missing = {0};

    folder->rows = arena_alloc(&folder->arena, metadata->file_count, sizeof(void *), err);
    if (!folder->rows)
        return -1;
    for (size_t i = 0; i < metadata->file_count; i++) {
        if (!(folder->rows[i] = find_beside(folder, metadata->files[i].path)))
            name_sample_add(&missing, metadata->files[i].path);
    }
    if (missing.count > 0)
        return error_set_code(err, CODE_MISSING_FILES,
                              "%s names files that are missing: %s; upload them, " KEEP_ANYWAY,
                              folder->metadata_file->path,
                              name_sample_text(&missing, text, sizeof text));
    return 0;
}

/* PyTorch's writer leaves nothing after the last archive. A longer file is of another save, unless
 * its spans are not where the tensors are, as with SerializationFormat.SAFETENSORS. */
static int check_sizes(const struct distcp_folder *folder, struct error *err)
{
    for (size_t i = 0; i < folder->metadata.file_count; i++) {
        const struct file_row *row = folder->rows[i];
        uint64_t stated = folder->metadata.files[i].bytes;

        if ((uint64_t)row->bytes < stated ||
            ((uint64_t)row->bytes > stated && file_kind_from_name(row->format) == FILE_KIND_DISTCP))
            return error_set_code(err, CODE_INCOMPLETE,
                                  "%s has %" PRId64 " bytes where %s states %" PRIu64
                                  ", so it is cut short or from another save; upload the right "
                                  "one, " KEEP_ANYWAY,
                                  row->path, row->bytes, folder->metadata_file->path, stated);
    }
    return 0;
}

static int describe_tensor(struct distcp_folder *folder, const struct distcp_item *item,
                           struct described_tensor *out, struct error *err)
{
    size_t count = item->chunk_count;
    struct described_piece *pieces = arena_alloc(&folder->arena, count, sizeof *pieces, err);
    struct wanted_chunk *wanted = arena_alloc(&folder->arena, count, sizeof *wanted, err);

    if (!pieces || !wanted)
        return -1;
    if (item->dtype == DTYPE_NONE)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "tensor '%.300s' has a dtype that only PyTorch's files hold", item->name);
    for (size_t i = 0; i < count; i++) {
        const struct distcp_chunk *chunk = &item->chunks[i];

        pieces[i] = (struct described_piece){.offsets = chunk->offsets, .sizes = chunk->sizes};
        wanted[i] =
            (struct wanted_chunk){item, chunk, &pieces[i], folder->wanted[chunk->span.file]};
        folder->wanted[chunk->span.file] = &wanted[i];
    }
    *out = (struct described_tensor){.name = item->name,
                                     .shape = item->shape,
                                     .dtype = item->dtype,
                                     .pieces = pieces,
                                     .piece_count = count};
    return 0;
}

static int describe_tensors(struct distcp_folder *folder, struct error *err)
{
    const struct distcp_metadata *metadata = &folder->metadata;
    struct description *description = &folder->description;
    struct described_tensor *tensors =
        arena_alloc(&folder->arena, metadata->item_count, sizeof *tensors, err);

    folder->wanted = arena_alloc(&folder->arena, metadata->file_count, sizeof(void *), err);
    if (!tensors || !folder->wanted)
        return -1;
    if (metadata->transform)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "%s has transform_descriptors, so its tensors are encoded with %s; save "
                         "without _extensions",
                         folder->metadata_file->path, metadata->transform);
    *description = (struct description){
        .tensors = tensors, .kind = "distcp", .found_in = folder->metadata_file->path, .ranks = 1};
    for (size_t i = 0; i < metadata->file_count; i++) {
        uint64_t rank;

        if (path_take_number(metadata->files[i].path, "__", &rank) && rank < LIMIT_RANKS)
            description->ranks = (uint32_t)max_u64(description->ranks, rank + 1);
    }
    for (size_t i = 0; i < metadata->item_count; i++) {
        if (metadata->items[i].is_tensor &&
            describe_tensor(folder, &metadata->items[i], &tensors[description->tensor_count++],
                            err) < 0)
            return -1;
    }
    return 0;
}

static int find_pieces(const struct wanted_chunk *wanted, const struct file_record *record,
                       uint32_t file, const char *path, struct error *err)
{
    struct table by_name = {0};
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < record->piece_count; i++)
        rc = table_put_text(&by_name, record->pieces[i].tensor.name, i, err);
    for (; rc == 0 && wanted; wanted = wanted->next) {
        uint64_t offset = wanted->chunk->span.offset;
        char name[sizeof "18446744073709551615"] = "tensor";
        size_t piece = 0;

        if (record->kind == FILE_KIND_DISTCP || offset > 0)
            snprintf(name, sizeof name, "%" PRIu64, offset);
        if (!table_get_text(&by_name, name, &piece) ||
            record->pieces[piece].tensor.dtype != wanted->item->dtype)
            rc = error_set(err, ERROR_IMPOSSIBLE,
                           "%s has no plain %s tensor at byte %" PRIu64
                           ", where a part of '%.300s' should be",
                           path, dtype_name(wanted->item->dtype), offset, wanted->item->name);
        wanted->piece->file = file;
        wanted->piece->piece = (uint32_t)piece;
    }
    table_release(&by_name);
    return rc;
}

/* Makes *used the candidate without the files that the metadata does not name: an earlier save on
 * more ranks leaves such files behind. */
static int place_chunks(struct distcp_folder *folder, struct candidate *used, struct error *err)
{
    const struct model_task *task = folder->task;
    const struct survey_input *in = task->survey->in;
    size_t *places = arena_alloc(&folder->arena, in->file_count, sizeof *places, err);

    *used = *task->candidate;
    used->file_count = 0;
    used->files =
        arena_alloc(&folder->arena, folder->metadata.file_count, sizeof *used->files, err);
    if (!places || !used->files)
        return -1;
    for (size_t i = 0; i < folder->metadata.file_count; i++) {
        const struct file_row *row = folder->rows[i];

        if (folder->wanted[i] && !input_is_weights(row))
            return error_set(err, ERROR_IMPOSSIBLE, "%s is no run of torch.save archives",
                             row->path);
        if (input_is_weights(row))
            used->files[used->file_count++] =
                (struct candidate_file){.row = row, .rank = RANK_NONE};
        places[row - in->files] = i + 1;
    }
    candidate_sort(used);
    for (size_t i = 0; i < used->file_count; i++) {
        const struct file_row *row = used->files[i].row;
        struct file_record *record;
        int rc;

        if (file_record_load(task->store->index, row->seq, &record, err) < 0)
            return error_wrap(err, "%s", row->path);
        rc = find_pieces(folder->wanted[places[row - in->files] - 1], record, (uint32_t)i,
                         row->path, err);
        file_record_free(record);
        if (rc < 0)
            return -1;
    }
    for (size_t i = 0; i < task->candidate->file_count; i++) {
        const struct file_row *row = task->candidate->files[i].row;

        if (!places[row - in->files] && row != folder->metadata_file &&
            warnings_add(task->warnings, err, "file_not_used",
                         "%s is kept, but %s does not name it", row->path,
                         folder->metadata_file->path) < 0)
            return -1;
    }
    return 0;
}

static int prove(struct distcp_folder *folder, struct arena *arena, struct model_proof *out,
                 struct error *err)
{
    struct model_task task = *folder->task;
    struct candidate used;

    if (read_metadata(folder, err) < 0)
        return -1;
    folder->is_broken = find_files(folder, err) < 0 || check_sizes(folder, err) < 0;
    if (folder->is_broken || describe_tensors(folder, err) < 0 ||
        place_chunks(folder, &used, err) < 0)
        return -1;
    if (used.file_count == 0)
        return 0;
    task.candidate = &used;
    if (described_proof_run(&task, &folder->description, arena, out, err) == 0)
        return 0;
    /* With every file there, a hole is the metadata's own: a planner may leave padding out. */
    folder->is_broken = err->code != CODE_INCOMPLETE;
    return error_wrap(err, "%s", folder->metadata_file->path);
}

int distcp_proof_run(const struct model_task *task, struct arena *arena, struct model_proof *out,
                     struct error *err)
{
    struct distcp_folder folder = {.task = task};
    int rc = prove(&folder, arena, out, err);

    arena_release(&folder.arena);
    if (rc == 0 || !model_proof_blames_files(err) ||
        (folder.is_broken && !task->options->allow_missing_tensors))
        return rc;
    out->record.source_count = 0;
    return warnings_add(task->warnings, err, "file_not_used",
                        "%s and the files with it are kept, but make no model: %s",
                        candidate_path(task->candidate), err->message);
}
