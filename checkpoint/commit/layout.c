/* Finds the source layout: the one that was named, else what the version's own files say. */
#include <stdio.h>
#include <string.h>

#include "base/glob.h"
#include "base/mem.h"
#include "base/text.h"
#include "checkpoint/catalog/documents.h"
#include "checkpoint/commit/proof.h"
#include "checkpoint/record/file_reader.h"
#include "layouts/pytorch/dcp.h"

#include "layouts/mindspore/strategy.h"

/* Of all the different strategy files of one version. */
enum { STRATEGY_BYTES_MAX = 1 << 30 };

static struct bytes bytes_of(const struct buffer *buffer)
{
    return (struct bytes){buffer->data, buffer->size};
}

static int find_pytorch(struct proof *proof, struct error *err)
{
    const struct proof_file *first = proof->files;
    struct file_record *record;
    bool found;

    /* Consolidated files keep the key, but hold whole tensors and have an index. */
    if (file_kind_from_name(first->row->format) != FILE_KIND_SAFETENSORS || first->index)
        return 0;
    if (file_record_load(proof->store->index, first->row->seq, &record, err) < 0)
        return error_wrap(err, "%s", first->row->path);
    found = file_record_metadata(record, DCP_METADATA_KEY) != NULL;
    file_record_free(record);
    if (!found)
        return 0;
    proof->layout_path = first->row->path;
    return dcp_layout_new(&proof->builder.layout, err);
}

int proof_extend_layout(struct proof *proof, const struct proof_file *file,
                        const struct file_record *record, struct error *err)
{
    const char *info = file_record_metadata(record, DCP_METADATA_KEY);
    struct tensor *tensors;
    int rc;

    if (layout_kind(proof->builder.layout) != LAYOUT_DCP || file->source.rank == RANK_NONE)
        return 0;
    if (!info)
        return error_set_code(err, CODE_LAYOUT_MISMATCH,
                              "%s has PyTorch's sharding metadata but %s has none; choose the "
                              "files of one save with files=GLOB",
                              proof->layout_path, file->source.path);
    tensors = mem_alloc(record->piece_count, sizeof *tensors, err);
    if (!tensors)
        return -1;
    for (size_t i = 0; i < record->piece_count; i++)
        tensors[i] = record->pieces[i].tensor;
    rc = dcp_layout_add(proof->builder.layout, (uint32_t)file->source.rank,
                        (struct bytes){(const uint8_t *)info, strlen(info)}, tensors,
                        record->piece_count, err);
    free(tensors);
    return rc < 0 ? error_wrap(err, "%s", file->source.path) : 0;
}

struct strategy_list {
    struct strategy_file *files;
    size_t count;
    struct table by_digest; /* Every rank of a stage writes the same file; it is read once. */
    struct bytes *bodies;   /* For each row that was read; empty if it is no strategy. */
    struct arena arena;
};

/* A protobuf strategy can say more than its JSON twin, whose nested maps are flattened. */
static bool has_protobuf_twin(const struct proof *proof, const char *path)
{
    size_t stem = strlen(path) - strlen(".json");
    char twin[LIMIT_PATH + 1];
    const struct file_row *row;

    snprintf(twin, sizeof twin, "%.*s.ckpt", (int)stem, path);
    row = proof_find_row(proof, twin);
    return row && file_kind_from_name(row->format) == FILE_KIND_STRATEGY;
}

static bool may_be_strategy(const struct proof *proof, const struct file_row *row)
{
    if (!proof_may_describe(row))
        return false;
    if (file_kind_from_name(row->format) == FILE_KIND_STRATEGY)
        return true;
    /* A folder of whole tensors is not searched: its tokenizer alone is many megabytes. */
    return text_ends_with_nocase(row->path, ".json") && row->bytes <= LIMIT_DOCUMENT &&
           (proof->ranked || strcasestr(row->path, "strategy")) &&
           !has_protobuf_twin(proof, row->path);
}

static int read_strategy(struct proof *proof, const struct file_row *row,
                         struct strategy_list *list, struct bytes *out, struct error *err)
{
    static const char mark[] = "parallel_layout_item";
    struct buffer body = {0};
    int rc = file_read_whole(proof->store, row->seq, LIMIT_DOCUMENT, &body, err);
    enum strategy_file_kind kind = STRATEGY_FILE_NONE;

    if (rc == 0 && file_kind_from_name(row->format) == FILE_KIND_STRATEGY)
        kind = STRATEGY_FILE_STRATEGY;
    else if (rc == 0 && body.size > 0 && memmem(body.data, body.size, mark, strlen(mark)))
        rc = strategy_identify(bytes_of(&body), &kind, err);
    if (rc == 0 && kind == STRATEGY_FILE_STRATEGY) {
        *out = (struct bytes){arena_copy(&list->arena, body.data, body.size, err), body.size};
        rc = out->data ? 0 : -1;
    }
    buffer_release(&body);
    if (rc == 0 && list->arena.bytes > STRATEGY_BYTES_MAX)
        rc = error_set(err, ERROR_TOO_LARGE,
                       "the strategy files exceed %d bytes together; store one per stage as a "
                       "layout and name it with layout=NAME",
                       STRATEGY_BYTES_MAX);
    return rc < 0 ? error_wrap(err, "%s", row->path) : 0;
}

static int list_strategies(struct proof *proof, struct strategy_list *list, struct error *err)
{
    list->files = arena_alloc(&list->arena, proof->row_count, sizeof *list->files, err);
    list->bodies = arena_alloc(&list->arena, proof->row_count, sizeof *list->bodies, err);
    if (!list->files || !list->bodies)
        return -1;
    for (size_t i = 0; i < proof->row_count; i++) {
        const struct file_row *row = &proof->rows[i];
        size_t first = i;

        if (!may_be_strategy(proof, row))
            continue;
        if (!table_get(&list->by_digest, &row->digest, sizeof row->digest, &first) &&
            (read_strategy(proof, row, list, &list->bodies[i], err) < 0 ||
             table_put(&list->by_digest, &row->digest, sizeof row->digest, i, err) < 0))
            return -1;
        if (list->bodies[first].data)
            list->files[list->count++] = (struct strategy_file){row->path, list->bodies[first]};
    }
    return 0;
}

/* Keeps the strategies that files= matches, and says whether that leaves some but not all. */
static bool narrow_strategies(struct strategy_list *list, const char *glob)
{
    size_t kept = 0, count = list->count;

    for (size_t i = 0; glob && i < count; i++) {
        if (glob_match(glob, list->files[i].path))
            list->files[kept++] = list->files[i];
    }
    list->count = kept;
    return kept > 0 && kept < count;
}

static int merge_strategies(struct proof *proof, struct strategy_list *list, struct layout **out,
                            struct error *err)
{
    int rc = strategy_merge(list->files, list->count, out, err);

    if (rc < 0 && err->kind == ERROR_BAD_FORMAT && narrow_strategies(list, proof->options->files))
        rc = strategy_merge(list->files, list->count, out, err);
    if (rc < 0 && err->kind == ERROR_BAD_FORMAT) {
        struct error cause = *err;

        /* Files with no rank need no strategy, and are not refused for the faults of one. */
        if (!proof->ranked)
            return proof_warn(proof, err, "strategy_ignored", "%s", cause.message);
        return error_set_code(err, CODE_BAD_STRATEGY,
                              "%.800s; or name the source layout with layout=NAME", cause.message);
    }
    if (rc == 0)
        proof->layout_path = list->files[0].path;
    return rc;
}

static int find_strategy(struct proof *proof, struct error *err)
{
    struct strategy_list list = {0};
    int rc;

    /* An index says that its tensors are whole, whatever strategy they were merged from. */
    if (!proof->ranked && proof->files->index)
        return 0;
    rc = list_strategies(proof, &list, err);
    if (rc == 0 && list.count > 0)
        rc = merge_strategies(proof, &list,
                              proof->ranked ? &proof->builder.layout : &proof->bystander, err);
    table_release(&list.by_digest);
    arena_release(&list.arena);
    return rc;
}

int proof_find_layout(struct proof *proof, struct error *err)
{

    struct layout **layout = &proof->builder.layout;

    if (proof->options->layout)
        return documents_load_layout(proof->store, proof->options->layout, NULL, layout, err);
    if (proof->mindformers)
        return 0;
    if (find_pytorch(proof, err) < 0 || (!*layout && find_strategy(proof, err) < 0))
        return -1;
    if (*layout)
        return 0;
    if (proof->ranked && !proof->options->ranks)
        return error_set_code(err, CODE_LAYOUT_REQUIRED,
                              "%s is one rank's file, and nothing says how the tensors are cut; "
                              "upload the job's strategy files, or say layout=NAME (replicated if "
                              "every rank holds whole tensors) and ranks=N",
                              proof->files->source.path);
    proof->layout_assumed = true;
    return layout_new_replicated(layout, err);
}
