#include "checkpoint/commit/source_layout.h"

#include <stdlib.h>
#include <string.h>

#include "base/glob.h"
#include "base/json.h"
#include "base/mem.h"
#include "checkpoint/catalog/documents.h"
#include "checkpoint/survey/pytorch.h"
#include "layouts/pytorch/dcp.h"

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

static int merge_strategies(struct strategy_list *list, const struct candidate *candidate,
                            const char *glob, struct source_layout *out, struct warnings *warnings,
                            struct error *err)
{
    struct layout **layout = candidate->ranked ? &out->layout : &out->unranked_strategy;
    int rc = strategy_merge(list->files, list->count, layout, err);

    if (rc < 0 && err->kind == ERROR_BAD_FORMAT && candidate->chosen &&
        narrow_strategies(list, glob))
        rc = strategy_merge(list->files, list->count, layout, err);
    if (rc == 0)
        out->found_in = list->files[0].path;
    if (rc == 0 || err->kind != ERROR_BAD_FORMAT)
        return rc;
    /* Files with no rank need no strategy, and are not refused for the faults of one. */
    if (!candidate->ranked)
        return warnings_add(warnings, err, "strategy_ignored", "%s", err->message);
    return error_set_code(err, CODE_BAD_STRATEGY,
                          "%.800s; or name the source layout with layout=NAME", err->message);
}

static int find_strategy(struct survey *survey, const struct candidate *candidate,
                         struct source_layout *out, struct warnings *warnings, struct error *err)
{
    struct strategy_list list;
    struct arena arena = {0};
    int rc;

    /* An index says that its tensors are whole, whatever strategy they were merged from. */
    if (!candidate->ranked && candidate->files->index)
        return 0;
    rc = survey_strategies(survey, candidate, &arena, &list, err);
    if (rc == 0 && list.count > 0)
        rc = merge_strategies(&list, candidate, survey->in->glob, out, warnings, err);
    arena_release(&arena);
    return rc;
}

int source_layout_find(struct store *store, const char *run, struct survey *survey,
                       const struct candidate *candidate, const struct commit_options *options,
                       struct source_layout *out, struct warnings *warnings, struct error *err)
{
    bool is_pytorch;

    out->name = options->layout;
    if (options->layout)
        return documents_load_layout(store, run, options->layout, NULL, &out->layout, err);
    if (pytorch_is_sharded(survey->in, candidate, &is_pytorch, err) < 0)
        return -1;
    if (is_pytorch) {
        out->found_in = candidate_path(candidate);
        return dcp_layout_new(&out->layout, err);
    }
    if (find_strategy(survey, candidate, out, warnings, err) < 0)
        return -1;
    if (out->layout)
        return 0;
    if (candidate->ranked && !options->ranks)
        return error_set_code(err, CODE_LAYOUT_REQUIRED,
                              "%s is one rank's file, and nothing says how the tensors are cut; "
                              "upload the job's strategy files, or say layout=NAME (replicated if "
                              "every rank holds whole tensors) and ranks=N",
                              candidate_path(candidate));
    out->assumed = true;
    return layout_new_replicated(&out->layout, err);
}

void source_layout_release(struct source_layout *source)
{
    layout_free(source->layout);
    layout_free(source->unranked_strategy);
}

int source_layout_extend(const struct source_layout *source, struct layout *layout,
                         const struct model_source *file, const struct file_record *record,
                         struct error *err)
{
    const char *info = file_record_metadata(record, DCP_METADATA_KEY);
    struct tensor *tensors;
    int rc;

    if (layout_kind(layout) != LAYOUT_DCP || file->rank == RANK_NONE)
        return 0;
    if (!info)
        return error_set_code(err, CODE_LAYOUT_MISMATCH,
                              "%s has PyTorch's sharding metadata but %s has none; choose the "
                              "files of one save with files=GLOB",
                              source->found_in, file->path);
    tensors = mem_alloc(record->piece_count, sizeof *tensors, err);
    if (!tensors)
        return -1;
    for (size_t i = 0; i < record->piece_count; i++)
        tensors[i] = record->pieces[i].tensor;
    rc = dcp_layout_add(layout, (uint32_t)file->rank,
                        (struct bytes){(const uint8_t *)info, strlen(info)}, tensors,
                        record->piece_count, err);
    mem_free(tensors);
    return rc < 0 ? error_wrap(err, "%s", file->path) : 0;
}

json_t *source_layout_json(const struct layout *layout, const char *name, const char *found_in,
                           size_t file_count)
{
    json_t *source = json_object();

    json_put(&source, "kind", layout ? json_string(layout_kind_name(layout)) : json_null());
    json_put(&source, "layout", name ? json_string(name) : json_null());
    json_put(&source, "found_in", found_in ? json_string(found_in) : json_null());
    json_put(&source, "ranks", layout ? json_integer(layout_rank_count(layout)) : json_null());
    json_put(&source, "stages", layout ? json_integer(layout_stage_count(layout)) : json_null());
    json_put(&source, "files", json_integer((json_int_t)file_count));
    return source;
}
