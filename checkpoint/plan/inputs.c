#include "checkpoint/plan/inputs.h"

#include <string.h>

#include "base/checked.h"
#include "base/glob.h"
#include "checkpoint/catalog/document_cache.h"
#include "checkpoint/plan/version_files.h"
#include "layouts/source.h"

static int own_text(struct arena *arena, const char **text, struct error *err)
{
    if (!*text)
        return 0;
    *text = arena_strdup(arena, *text, err);
    return *text ? 0 : -1;
}

static int own_spec(struct view_spec *spec, struct arena *arena, struct error *err)
{
    const char **texts[] = {&spec->name,     &spec->layout, &spec->engine, &spec->from,
                            &spec->name_map, &spec->prefix, &spec->slice,  &spec->cipher};
    struct view_globs *lists[] = {&spec->include, &spec->exclude, &spec->files,
                                  &spec->first_replica};

    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (own_text(arena, texts[i], err) < 0)
            return -1;
    }
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (size_t j = 0; j < lists[i]->count; j++) {
            if (own_text(arena, &lists[i]->patterns[j], err) < 0)
                return -1;
        }
    }
    return 0;
}

int recipe_init(struct recipe *recipe, struct version *version, const struct view_spec *spec,
                struct error *err)
{
    struct store *store = version->store;

    *recipe = (struct recipe){.store = store, .version = version_retain(version), .spec = *spec};
    if (own_spec(&recipe->spec, &recipe->arena, err) < 0)
        return -1;
    if (spec->name_map) {
        if (document_cache_open(store, DOCUMENT_NAME_MAP, spec->name_map,
                                &recipe->name_map_document, err) < 0)
            return -1;
        recipe->name_map = recipe->name_map_document->name_map;
    }
    if (spec->subject == VIEW_DIFF || !spec->other.run[0])
        return 0;
    if (version_open(store, spec->other.run, spec->other.reference, NULL, &recipe->config_version,
                     err) < 0 ||
        version_require_committed(recipe->config_version, err) < 0)
        return error_wrap(err, "config=");
    return 0;
}

void recipe_release(struct recipe *recipe)
{
    view_spec_release(&recipe->spec);
    document_cache_close(recipe->name_map_document);
    document_cache_close(recipe->layout_document);
    model_close(recipe->model);
    buffer_release(&recipe->config);
    arena_release(&recipe->arena);
    version_close(recipe->config_version);
    version_close(recipe->version);
    *recipe = (struct recipe){0};
}

static int load_config(struct recipe *recipe, struct error *err)
{
    const struct version *owner = recipe->config_version ? recipe->config_version : recipe->version;
    const struct file_row *config = NULL;
    struct listed_files files;

    if (listed_files_load(owner, &recipe->arena, &files, err) < 0 ||
        listed_files_config(owner, &files, &config, err) < 0)
        return -1;
    if (!config)
        return error_set_code(err, ERROR_IMPOSSIBLE, "config_required",
                              "engine= reads the model's config.json, and %s/%s has none; borrow "
                              "one with config=RUN/VERSION",
                              owner->row.run, owner->row.name);
    return file_read_whole(recipe->store, config->seq, LIMIT_DOCUMENT, &recipe->config, err);
}

int recipe_load_model(struct recipe *recipe, struct error *err)
{
    const struct view_spec *spec = &recipe->spec;

    if (!recipe->model && model_open(recipe->version, spec->from, &recipe->model, err) < 0)
        return -1;
    recipe->source_layout = spec->layout && strcmp(spec->layout, "source") == 0;
    if (spec->layout && !recipe->source_layout) {
        if (document_cache_open(recipe->store, DOCUMENT_LAYOUT, spec->layout,
                                &recipe->layout_document, err) < 0)
            return -1;
        recipe->layout = recipe->layout_document->layout;
    }
    if (spec->engine)
        return load_config(recipe, err);

    /* A replicated layout has as many ranks as anyone asks for. */
    bool any_rank = recipe->layout && layout_rank_count(recipe->layout) == 0;

    if (!any_rank && spec->rank != VIEW_NO_RANK &&
        (uint64_t)spec->rank >= recipe_rank_count(recipe))
        return error_set(err, ERROR_BAD_REQUEST, "layout=%s has the ranks 0 to %lu, so no rank %ld",
                         spec->layout, recipe_rank_count(recipe) - 1, spec->rank);
    return 0;
}

bool recipe_keeps_names(const struct recipe *recipe)
{
    const struct layout *layout = recipe->source_layout ? recipe->model->layout : recipe->layout;

    return !recipe->name_map && !recipe->spec.engine && !(layout && layout_renames(layout));
}

int recipe_choose(struct recipe *recipe, size_t first, size_t limit, struct error *err)
{
    const struct model *model = recipe->model;
    size_t room = min_u64(limit, model->tensor_count - first);
    const char **names = arena_alloc(&recipe->arena, room, sizeof *names, err);
    size_t count = 0;

    recipe->chosen = arena_alloc(&recipe->arena, room, sizeof(const struct model_tensor *), err);
    if (!names || !recipe->chosen)
        return -1;
    for (size_t i = first; i < model->tensor_count && count < room; i++) {
        if (recipe_admits(recipe, model->tensors[i].tensor.name)) {
            recipe->chosen[count] = &model->tensors[i];
            names[count++] = model->tensors[i].tensor.name;
        }
    }
    recipe->chosen_count = count;
    return recipe_rename(recipe, names, count, &recipe->arena, &recipe->renaming, err);
}

int recipe_prepare(struct recipe *recipe, struct error *err)
{
    if (recipe_load_model(recipe, err) < 0 ||
        model_check_key(recipe->model, recipe_origin(recipe, RANK_NONE).key, err) < 0 ||
        recipe_choose(recipe, 0, SIZE_MAX, err) < 0)
        return -1;
    /* A mistyped pattern would otherwise give a well-formed file of no weights. */
    if (recipe->chosen_count == 0 && recipe->model->tensor_count > 0 &&
        recipe->spec.subject != VIEW_PLAN)
        return error_set_code(err, ERROR_IMPOSSIBLE, "nothing_selected",
                              "include= and exclude= leave no tensor; they match whole stored "
                              "names, such as \"%s\", and * stands for any text",
                              recipe->model->tensors[0].tensor.name);
    return 0;
}

bool view_globs_match(const struct view_globs *globs, const char *text)
{
    for (size_t i = 0; i < globs->count; i++) {
        if (glob_match(globs->patterns[i], text))
            return true;
    }
    return false;
}

bool recipe_admits(const struct recipe *recipe, const char *name)
{
    const struct view_spec *spec = &recipe->spec;

    return (spec->include.count == 0 || view_globs_match(&spec->include, name)) &&
           !view_globs_match(&spec->exclude, name);
}

bool recipe_settles(const struct recipe *recipe, const char *name)
{
    return view_globs_match(&recipe->spec.first_replica, name);
}

int recipe_rename(const struct recipe *recipe, const char *const *names, size_t count,
                  struct arena *arena, struct renaming *out, struct error *err)
{
    if (recipe->name_map)
        return name_map_apply(recipe->name_map, names, count, arena, out, err);
    *out = (struct renaming){.names = (const char **)names};
    return 0;
}

uint64_t recipe_rank_count(const struct recipe *recipe)
{
    if (recipe->spec.engine)
        return (uint64_t)recipe->spec.tp * recipe->spec.pp;
    if (recipe->layout && layout_rank_count(recipe->layout) > 0)
        return layout_rank_count(recipe->layout);
    return recipe->model->rank_count;
}

struct output_origin recipe_origin(const struct recipe *recipe, int64_t rank)
{
    struct bytes key = {recipe->spec.key.bytes, recipe->spec.key.size};

    return (struct output_origin){recipe->store, recipe->model, key, rank};
}
