/* MindFormers Checkpoint 2.0 folders. A save without redundancy numbers its files, not its ranks,
 * and some ranks write nothing, so the metadata says both whose a file is and which must exist. */

#include "layouts/mindspore/mindformers.h"
#include "checkpoint/commit/proof.h"
#include "checkpoint/record/file_reader.h"

static int read_metadata(struct proof *proof, const char *path, struct error *err)
{
    const struct file_row *row = proof_find_row(proof, path);
    struct buffer body = {0};
    int rc = 0;

    if (row &&
        (file_read_whole(proof->store, row->seq, LIMIT_DOCUMENT, &body, err) < 0 ||
         mindformers_parse((struct bytes){body.data, body.size}, &proof->builder.layout, err) < 0))
        rc = error_wrap(err, "%s", path);
    buffer_release(&body);
    return rc;
}

static int assign_ranks(struct proof *proof, const char *metadata, struct error *err)
{
    for (size_t i = 0; i < proof->file_count; i++) {
        struct proof_file *file = &proof->files[i];
        uint32_t rank, world;

        if (proof_same_folder(file->row->path, metadata) &&
            mindformers_storage_rank(proof->builder.layout, file->row->path, &rank))
            file->rank = rank;
        else if (file->rank != RANK_NONE || mindformers_file_rank(file->row->path, &rank, &world))
            return error_set_code(err, CODE_LAYOUT_MISMATCH,
                                  "%s is no file of the save that %s describes; choose the files "
                                  "of one save with files=GLOB",
                                  file->row->path, metadata);
    }
    return 0;
}

int proof_read_mindformers(struct proof *proof, struct error *err)
{
    const char *first = NULL, *metadata;
    bool several = false;

    for (size_t i = 0; i < proof->file_count; i++) {
        struct proof_file *file = &proof->files[i];
        uint32_t rank, world;

        if (!mindformers_file_rank(file->row->path, &rank, &world))
            continue;
        first = first ? first : file->row->path;
        several |= world > 1;
        if (world > 1 && file->rank == RANK_NONE)
            file->rank = rank;
    }
    if (!first || proof->options->layout)
        return 0;
    metadata = arena_format(&proof->arena, err, "%.*smetadata.json",
                            (int)proof_folder_length(first), first);
    if (!metadata || proof_check_step_names(proof, err) < 0 ||
        read_metadata(proof, metadata, err) < 0)
        return -1;
    if (proof->builder.layout) {
        proof->mindformers = proof->builder.layout;
        proof->layout_path = metadata;
        return assign_ranks(proof, metadata, err);
    }
    /* Even with ranks=: the ranks may all have uploaded before rank 0 has sent the metadata. */
    if (several)
        return error_set_code(err, CODE_LAYOUT_REQUIRED,
                              "%s is one rank's part of a MindFormers save, which only its %s "
                              "explains; upload that file, or name a layout with layout=NAME",
                              first, metadata);
    return 0;
}

int proof_mark_mindformers_ranks(struct proof *proof, bool *present, uint32_t count,
                                 struct error *err)
{
    const char *metadata = proof->layout_path;

    for (uint32_t rank = 0; rank < count; rank++)
        present[rank] = true;
    for (size_t i = 0; i < mindformers_file_count(proof->mindformers); i++) {
        const char *path =
            arena_format(&proof->arena, err, "%.*s%s", (int)proof_folder_length(metadata), metadata,
                         mindformers_file_name(proof->mindformers, i));
        uint32_t rank;

        if (!path)
            return -1;
        if (!proof_find_row(proof, path) && proof_wants(proof, path) &&
            mindformers_storage_rank(proof->mindformers, path, &rank) && rank < count)
            present[rank] = false;
    }
    return 0;
}
