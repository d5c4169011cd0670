#include <string.h>

#include "base/checked.h"
#include "base/glob.h"
#include "base/json.h"
#include "base/table.h"
#include "checkpoint/export/view_parts.h"
#include "checkpoint/export/weights_file.h"
#include "checkpoint/plan/version_files.h"
#include "checkpoint/report/json.h"
#include "checkpoint/report/ranks.h"
#include "checkpoint/report/report.h"
#include "checkpoint/survey/paths.h"
#include "layouts/layout.h"

typedef bool part_test(const struct output *output, const struct output_part *part);

static const struct selection *selection_of(const struct output_part *part)
{
    const struct selection *selection = part->selection ? part->selection : part->place;

    return selection && selection->ndim == part->source->tensor.shape.ndim ? selection : NULL;
}

static bool is_split(const struct output *output, const struct output_part *part)
{
    (void)output;
    return selection_of(part) &&
           !selection_is_whole(*selection_of(part), part->source->tensor.shape);
}

static bool is_padded(const struct output *output, const struct output_part *part)
{
    (void)output;
    return selection_of(part) &&
           selection_is_padded(*selection_of(part), part->source->tensor.shape);
}

static bool is_cast(const struct output *output, const struct output_part *part)
{
    return output->tensor.dtype != part->stored->dtype;
}

static bool any_part(const struct output *output, part_test *test)
{
    for (size_t i = 0; i < output->part_count; i++) {
        if (test(output, &output->parts[i]))
            return true;
    }
    return false;
}

static void put_treatments(const struct share *share, json_t **reply)
{
    json_t *split = json_array(), *copied = json_array(), *padded = json_array();
    json_t *cast = json_array(), *fused = json_array(), *added = json_array();

    for (size_t i = 0; i < share->count; i++) {
        const struct output *output = &share->outputs[i];
        const char *name = output->tensor.name;

        if (output->part_count == 0)
            json_push(&added, json_string(name));
        else
            json_push(any_part(output, is_split) ? &split : &copied, json_string(name));
        if (output->part_count > 1)
            json_push(&fused, json_string(name));
        if (any_part(output, is_padded))
            json_push(&padded, json_string(name));
        if (any_part(output, is_cast))
            json_push(&cast, json_string(name));
    }
    json_put(reply, "tensor_count", json_integer((json_int_t)share->count));
    json_put(reply, "split", split);
    json_put(reply, "copied", copied);
    json_put(reply, "padded", padded);
    json_put(reply, "cast", cast);
    json_put(reply, "fused", fused);
    json_put(reply, "added", added);
}

static json_t *list_renamed(const struct recipe *recipe)
{
    json_t *renamed = json_object();

    for (size_t i = 0; i < recipe->chosen_count; i++) {
        const char *stored = recipe->chosen[i]->tensor.name;

        if (strcmp(stored, recipe->renaming.names[i]) != 0)
            json_put(&renamed, stored, json_string(recipe->renaming.names[i]));
    }
    return renamed;
}

static void put_dropped(const struct recipe *recipe, const struct share *share, json_t **reply)
{
    json_t *dropped = json_array(), *reasons = json_object();

    for (size_t i = 0, next = 0; i < recipe->model->tensor_count; i++) {
        const struct model_tensor *tensor = &recipe->model->tensors[i];

        if (next < recipe->chosen_count && recipe->chosen[next] == tensor)
            next++;
        else
            json_push(&dropped, json_string(tensor->tensor.name));
    }
    for (size_t i = 0; i < share->dropped_count; i++) {
        json_push(&dropped, json_string(share->dropped[i].name));
        json_put(&reasons, share->dropped[i].name, json_string(share->dropped[i].reason));
    }
    json_put(reply, "dropped", dropped);
    json_put(reply, "drop_reasons", reasons);
}

static json_t *list_unmatched_patterns(const struct recipe *recipe)
{
    const struct view_globs *lists[] = {&recipe->spec.include, &recipe->spec.exclude};
    const struct model *model = recipe->model;
    json_t *unmatched = json_array();

    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (size_t j = 0; j < lists[i]->count; j++) {
            const char *pattern = lists[i]->patterns[j];
            size_t at = 0;

            while (at < model->tensor_count && !glob_match(pattern, model->tensors[at].tensor.name))
                at++;
            if (at == model->tensor_count)
                json_push(&unmatched, json_lossy_string(pattern));
        }
    }
    return unmatched;
}

/* What the engine or the target layout names and the view lacks, and what commit let pass. */
static int put_missing(const struct recipe *recipe, const struct share *share, json_t **reply,
                       struct error *err)
{
    size_t named = recipe->layout ? layout_tensor_count(recipe->layout) : 0;
    json_t *missing = report_names(share->missing, share->missing_count);
    struct table accounted = {0};
    int rc = 0;

    for (size_t i = 0; rc == 0 && named > 0 && i < recipe->chosen_count; i++)
        rc = table_put_text(&accounted, recipe->renaming.names[i], 0, err);
    for (size_t i = 0; rc == 0 && i < share->missing_count; i++)
        rc = table_put_text(&accounted, share->missing[i], 0, err);
    for (size_t i = 0; rc == 0 && i < recipe->model->missing_count; i++) {
        const char *name = recipe->model->missing[i];

        if (!table_get_text(&accounted, name, NULL))
            json_push(&missing, json_string(name));
        rc = table_put_text(&accounted, name, 0, err);
    }
    for (size_t i = 0; rc == 0 && i < named; i++) {
        const char *name = layout_tensor_name(recipe->layout, i);

        if (!table_get_text(&accounted, name, NULL) &&
            !layout_tensor_is_optional(recipe->layout, i))
            json_push(&missing, json_lossy_string(name));
    }
    table_release(&accounted);
    json_put(reply, "missing", missing);
    return rc;
}

static bool belongs_to_a_rank(const struct file_row *file)
{
    int64_t rank = file->rank;
    struct error unclear;

    return rank != RANK_NONE || path_rank(file->path, &rank, &unclear) < 0 || rank != RANK_NONE;
}

/* One rank's files that hold no weights, such as a data loader's state: no layout can cut them. */
static int put_not_resharded(struct recipe *recipe, json_t **reply, struct error *err)
{
    struct listed_files files;

    if (listed_files_load(recipe->version, &recipe->arena, &files, err) < 0)
        return -1;

    json_t *paths = json_array();

    for (size_t i = 0; i < files.count; i++) {
        const struct file_row *file = &files.rows[i];

        if (file_kind_from_name(file->format) == FILE_KIND_OTHER && belongs_to_a_rank(file))
            json_push(&paths, json_string(file->path));
    }
    json_put(reply, "not_resharded", paths);
    return 0;
}

static void put_download(const struct view *view, json_t **reply)
{
    json_t *files = NULL;

    json_put(reply, "bytes", json_integer((json_int_t)view->info.size));
    json_put(reply, "file_name", json_string(view->info.file_name));
    json_put(reply, "format", json_string(weights_file_extension(view->recipe.spec.format)));
    if (!view->recipe.spec.pack)
        return;
    files = json_array();
    for (size_t i = 0; i < view->folder.count; i++)
        json_push(&files, json_pack("{sssI}", "path", view->folder.files[i].path, "bytes",
                                    (json_int_t)view->folder.files[i].size));
    json_put(reply, "files", files);
}

static int describe(struct view *view, const struct share *share, struct page page, json_t **reply,
                    struct error *err)
{
    struct recipe *recipe = &view->recipe;
    bool is_cut = recipe->spec.layout || recipe->spec.engine;
    json_t *ranks = NULL, *groups = NULL;

    put_download(view, reply);
    json_put(reply, "ranks", json_integer(is_cut ? (json_int_t)recipe_rank_count(recipe) : 1));
    if (recipe->spec.pack != VIEW_PACK_RANKS) {
        if (report_source_ranks(recipe, share, &ranks, err) < 0)
            return -1;
        json_put(reply, "source_ranks", ranks);
        put_treatments(share, reply);
    }
    json_put(reply, "renamed", list_renamed(recipe));
    put_dropped(recipe, share, reply);
    json_put(reply, "unmatched_patterns", list_unmatched_patterns(recipe));
    json_put(reply, "unmatched_rename_rules",
             report_names(recipe->renaming.unused, recipe->renaming.unused_count));
    if (put_missing(recipe, share, reply, err) < 0 || put_not_resharded(recipe, reply, err) < 0 ||
        report_replica_groups(recipe, &groups, err) < 0)
        return -1;
    json_put(reply, "replica_groups", groups);
    if (recipe->spec.pack == VIEW_PACK_RANKS)
        return 0;
    return report_slices(recipe, share, recipe->spec.name, page, reply, err);
}

/* With no format=, the plan is that of a safetensors file if one can hold the tensors. */
static int open_view(struct version *version, const struct view_spec *spec, struct view **out,
                     struct error *err)
{
    struct view_spec chosen = *spec;
    int rc;

    chosen.format = spec->format ? spec->format : VIEW_SAFETENSORS;
    rc = view_open(version, &chosen, out, err);
    if (rc < 0 && err->kind == ERROR_IMPOSSIBLE && !spec->format && !spec->pack) {
        struct error ignored;

        chosen.format = VIEW_CKPT;
        rc = view_open(version, &chosen, out, &ignored);
    }
    view_spec_release(&chosen);
    return rc;
}

/* For a pack of ranks, the first stands for what all of them drop and miss. */
static int64_t described_rank(const struct view_spec *spec)
{
    return spec->pack == VIEW_PACK_RANKS ? 0 : spec->rank;
}

int report_plan(struct version *version, const struct view_spec *spec, struct page page,
                json_t **out, struct error *err)
{
    struct view *view = NULL;
    struct share share = {0};
    json_t *reply = json_object();
    int rc = -1;

    if (open_view(version, spec, &view, err) == 0 &&
        share_build(&view->recipe, described_rank(spec), &share, err) == 0 &&
        describe(view, &share, page, &reply, err) == 0)
        rc = json_take(json_incref(reply), out, err);
    json_decref(reply);
    share_release(&share);
    view_close(view);
    return rc;
}
