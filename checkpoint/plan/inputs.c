#include "checkpoint/plan/inputs.h"

#include <openssl/crypto.h>
#include <string.h>

#include "base/checked.h"
#include "base/glob.h"
#include "base/mem.h"
#include "checkpoint/catalog/documents.h"
#include "checkpoint/model/judge.h"
#include "checkpoint/plan/mapping.h"
#include "checkpoint/plan/tensor_set.h"
#include "checkpoint/record/file_reader.h"
#include "layouts/source.h"

static int own_text(struct arena *arena, const char **text, struct error *err)
{
    if (!*text)
        return 0;
    *text = arena_strdup(arena, *text, err);
    return *text ? 0 : -1;
}

static int own_request(struct view_request *request, struct arena *arena, struct error *err)
{
    const char **texts[] = {
        &request->name,   &request->layout, &request->engine, &request->from,  &request->name_map,
        &request->prefix, &request->slice,  &request->cipher, &request->model, &request->switches};
    struct view_globs *lists[] = {&request->include, &request->exclude, &request->files,
                                  &request->first_replica};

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

/* These three go by stored tensors, of which a map with rules may leave none as it is. */
static int check_rules_apply(const struct view_request *request, struct error *err)
{
    if (request->subject == VIEW_FILES_TAR)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "files.tar converts each file on its own, so it takes no name map with "
                         "rules; fetch weights.tar?pack=hf or pack=ranks");
    if (request->subject == VIEW_STATS)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "statistics are those of the stored tensors, so they take no name map "
                         "with rules; leave out name_map=");
    if (request->layout && strcmp(request->layout, "source") == 0)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "layout=source cuts the stored tensors, so it takes no name map with "
                         "rules; store a layout for the new names");
    return 0;
}

int inputs_init(struct view_inputs *inputs, struct version *version,
                const struct view_request *request, struct error *err)
{
    struct store *store = version->store;

    *inputs = (struct view_inputs){
        .store = store, .version = version_retain(version), .request = *request};
    if (own_request(&inputs->request, &inputs->arena, err) < 0)
        return -1;
    if (request->name_map) {
        if (documents_open(store, DOCUMENT_NAME_MAP, version->row.run, request->name_map,
                           &inputs->name_map_document, err) < 0)
            return -1;
        inputs->map_rules = name_map_rules(inputs->name_map_document->name_map);
        inputs->name_map = inputs->map_rules ? NULL : inputs->name_map_document->name_map;
    }
    if (inputs->map_rules && check_rules_apply(request, err) < 0)
        return -1;
    if (request->switches && !inputs->map_rules)
        return error_set(err, ERROR_BAD_REQUEST, "switches= needs a name_map= that has switches");
    if (request->subject == VIEW_DIFF || !request->other.run[0])
        return 0;
    if (version_open_for_reader(store, request->other.run, request->other.reference, NULL,
                                &inputs->config_version, err) < 0 ||
        version_require_committed(inputs->config_version, err) < 0)
        return error_wrap(err, "config=");
    return 0;
}

void inputs_release(struct view_inputs *inputs)
{
    view_request_release(&inputs->request);
    documents_close(inputs->name_map_document);
    documents_close(inputs->layout_document);
    tensor_set_close(inputs->chosen);
    cached_release(inputs->verdict ? &inputs->verdict->cached : NULL);
    model_close(inputs->model);
    contents_close(inputs->contents);
    contents_close(inputs->config_contents);
    arena_release(&inputs->arena);
    version_close(inputs->config_version);
    version_close(inputs->version);
    *inputs = (struct view_inputs){0};
}

int inputs_load_contents(struct view_inputs *inputs, struct error *err)
{
    if (!inputs->contents && contents_open(inputs->version, &inputs->contents, err) < 0)
        return -1;
    if (inputs->config_version && !inputs->config_contents)
        return contents_open(inputs->config_version, &inputs->config_contents, err);
    return 0;
}

int inputs_config_folder(const struct view_inputs *inputs, const struct contents **contents,
                         const struct model_folder **folder, struct error *err)
{
    const char *name = inputs->request.model;
    const struct model_record *model = NULL;

    *contents = inputs->config_contents ? inputs->config_contents : inputs->contents;
    if (inputs->config_contents)
        model = name ? contents_find_model(*contents, name) : NULL;
    else if (contents_choose(*contents, name, &model, err) < 0)
        return -1;
    *folder = model ? &model->folder : &(*contents)->record.folder;
    return 0;
}

int inputs_read_config(const struct view_inputs *inputs, const char *reader, struct buffer *out,
                       struct error *err)
{
    const struct version *owner = inputs->config_version ? inputs->config_version : inputs->version;
    const struct contents *contents;
    const struct model_folder *folder;
    const struct file_row *config;

    if (inputs_config_folder(inputs, &contents, &folder, err) < 0 ||
        contents_config(contents, folder, &config, err) < 0)
        return -1;
    if (!config)
        return error_set_code(err, CODE_CONFIG_REQUIRED,
                              "%s reads the model's config.json, and %s/%s has none; borrow "
                              "one with config=RUN/VERSION",
                              reader, owner->row.run, owner->row.name);
    return file_read_whole(inputs->store, config->seq, LIMIT_DOCUMENT, out, err);
}

int inputs_load_model(struct view_inputs *inputs, struct error *err)
{
    const struct view_request *request = &inputs->request;

    if (inputs_load_contents(inputs, err) < 0 ||
        (!inputs->model && model_open_with_key(inputs->version, request->model, request->from,
                                               inputs_key(inputs), &inputs->model, err) < 0))
        return -1;
    inputs->source_layout = request->layout && strcmp(request->layout, "source") == 0;
    if (request->layout && !inputs->source_layout) {
        if (documents_open(inputs->store, DOCUMENT_LAYOUT, inputs->version->row.run,
                           request->layout, &inputs->layout_document, err) < 0)
            return -1;
        inputs->layout = inputs->layout_document->layout;
    }
    if (request->engine)
        return 0;

    /* A replicated layout has as many ranks as anyone asks for. */
    bool any_rank = inputs->layout && layout_rank_count(inputs->layout) == 0;

    if (!any_rank && request->rank != VIEW_NO_RANK &&
        (uint64_t)request->rank >= inputs_rank_count(inputs))
        return error_set(err, ERROR_BAD_REQUEST, "layout=%s has the ranks 0 to %lu, so no rank %ld",
                         request->layout, inputs_rank_count(inputs) - 1, request->rank);
    return 0;
}

static void destroy_verdict(struct cached *cached)
{
    struct view_verdict *verdict = CACHED_OWNER(cached, struct view_verdict, cached);

    arena_release(&verdict->arena);
    mem_free(verdict);
}

static int load_verdict(void *context, struct cached **out, struct error *err)
{
    const struct view_inputs *inputs = context;
    struct view_verdict *verdict = mem_alloc(1, sizeof *verdict, err);

    if (!verdict)
        return -1;
    cached_init(&verdict->cached, destroy_verdict);
    if ((inputs->map_rules ? mapping_judge(inputs, verdict, err)
                           : model_judge(inputs->model, inputs->name_map, inputs->layout,
                                         &verdict->arena, &verdict->found, err)) < 0) {
        cached_release(&verdict->cached);
        return -1;
    }
    verdict->cached.bytes = sizeof *verdict + verdict->arena.bytes;
    *out = &verdict->cached;
    return 0;
}

static void hash_digest(const struct digest *digest, struct hasher *hasher)
{
    hasher_add(hasher, digest ? digest : &(struct digest){0}, sizeof *digest);
}

static void hash_version(const struct version *version, struct hasher *hasher)
{
    hasher_add_text(hasher, version ? version->row.id : NULL);
    /* A folder names the version's files by row, and a tar has the time of its commit. */
    hasher_add_u64(hasher, version ? (uint64_t)version->row.seq : 0);
    hasher_add_u64(hasher, version ? (uint64_t)version->row.committed_at : 0);
}

/* Neither the filters nor the rank bear on the verdict, so they are no part of its key. */
static int open_verdict(struct view_inputs *inputs, struct error *err)
{
    struct cached *cached;
    struct hasher hasher;
    struct digest key;

    hasher_init(&hasher);
    hasher_add_text(&hasher, "verdict");
    hash_digest(&inputs->model->identity, &hasher);
    hash_digest(inputs->name_map_document ? &inputs->name_map_document->digest : NULL, &hasher);
    if (inputs->map_rules) {
        hash_version(inputs->version, &hasher);
        hash_version(inputs->config_version, &hasher);
        hasher_add_text(&hasher, inputs->request.model);
        hasher_add_text(&hasher, inputs->request.switches);
    }
    hash_digest(inputs->layout ? &inputs->layout_document->digest : NULL, &hasher);
    key = hasher_finish(&hasher);
    if (cache_get(inputs->store->cache, &key, load_verdict, inputs, &cached, err) < 0)
        return -1;
    inputs->verdict = CACHED_OWNER(cached, struct view_verdict, cached);
    return 0;
}

const struct error *inputs_refusal(const struct view_inputs *inputs)
{
    const struct error *refusal = inputs->verdict ? &inputs->verdict->found.refusal : NULL;

    return refusal && refusal->code != CODE_NONE ? refusal : NULL;
}

int inputs_choose(struct view_inputs *inputs, struct error *err)
{
    enum view_subject subject = inputs->request.subject;
    const struct error *refusal;

    if (!inputs->verdict && (inputs->name_map || inputs->layout) && open_verdict(inputs, err) < 0)
        return -1;
    refusal = inputs_refusal(inputs);
    if (refusal && subject != VIEW_PLAN && subject != VIEW_FILES_TAR) {
        *err = *refusal;
        return -1;
    }
    return tensor_set_open_chosen(inputs, &inputs->chosen, err);
}

int inputs_prepare(struct view_inputs *inputs, struct error *err)
{
    if (inputs_load_model(inputs, err) < 0 ||
        model_check_key(inputs->model, inputs_key(inputs), err) < 0 ||
        inputs_choose(inputs, err) < 0)
        return -1;
    /* A mistyped pattern would otherwise give a well-formed file of no weights. */
    if (inputs->chosen->count == 0 && inputs->model->tensor_count > 0 &&
        inputs->request.subject != VIEW_PLAN)
        return error_set_code(err, CODE_NOTHING_SELECTED,
                              "include= and exclude= leave no tensor; they match whole stored "
                              "names, such as \"%s\", and * stands for any text",
                              inputs->model->tensors[0].tensor.name);
    return 0;
}

bool view_globs_match(const struct view_globs *globs, const char *text)
{
    return glob_match_any(globs->patterns, globs->count, text);
}

bool inputs_admits(const struct view_inputs *inputs, const char *name)
{
    const struct view_request *request = &inputs->request;

    return (request->include.count == 0 || view_globs_match(&request->include, name)) &&
           !view_globs_match(&request->exclude, name);
}

bool inputs_settles(const struct view_inputs *inputs, const char *name)
{
    return view_globs_match(&inputs->request.first_replica, name);
}

int inputs_weight_of(const struct view_inputs *inputs, const struct named_expr *chosen,
                     struct arena *arena, const struct tensor **out, struct error *err)
{
    if (inputs->map_rules) {
        *out = mapping_weight_of(inputs->verdict, chosen->name);
        return 0;
    }

    const struct model_tensor *stored =
        model_weight_of(inputs->model, leaf_first(chosen->expr)->source);
    struct tensor *renamed;

    *out = stored ? &stored->tensor : NULL;
    if (!stored || !inputs->name_map)
        return 0;
    *out = renamed = arena_copy(arena, &stored->tensor, sizeof *renamed, err);
    if (!renamed)
        return -1;
    return name_map_rename(inputs->name_map, renamed->name, model_role_lookup(inputs->model), arena,
                           &renamed->name, err);
}

uint64_t inputs_rank_count(const struct view_inputs *inputs)
{
    if (inputs->request.engine)
        return (uint64_t)inputs->request.tp * inputs->request.pp;
    if (inputs->layout && layout_rank_count(inputs->layout) > 0)
        return layout_rank_count(inputs->layout);
    return inputs->model->rank_count;
}

bool inputs_are_cacheable(const struct view_inputs *inputs)
{
    return inputs->version->row.id[0] != '\0';
}

struct digest inputs_cache_key(const struct view_inputs *inputs, const char *kind,
                               enum view_stage stage, int64_t rank)
{
    const struct parsed_document *name_map = inputs->name_map_document;
    const struct parsed_document *layout = inputs->layout_document;
    struct hasher hasher;
    struct digest key;

    hasher_init(&hasher);
    hasher_add_text(&hasher, kind);
    hash_version(inputs->version, &hasher);
    hash_digest(inputs->model ? &inputs->model->identity : NULL, &hasher);
    hasher_add_u64(&hasher, inputs->model && inputs->model->needs_key);
    hash_digest(name_map ? &name_map->digest : NULL, &hasher);
    if (stage >= VIEW_STAGE_RANK || inputs->map_rules)
        hash_version(inputs->config_version, &hasher);
    if (stage >= VIEW_STAGE_RANK) {
        hash_digest(layout ? &layout->digest : NULL, &hasher);
        hasher_add_u64(&hasher, (uint64_t)rank);
    }
    view_request_hash(&inputs->request, stage, &hasher);
    key = hasher_finish(&hasher);
    OPENSSL_cleanse(&hasher, sizeof hasher);
    return key;
}

struct bytes inputs_key(const struct view_inputs *inputs)
{
    return (struct bytes){inputs->request.key.bytes, inputs->request.key.size};
}

bool inputs_rank_renames(const struct view_inputs *inputs)
{
    const struct layout *layout = inputs->source_layout ? inputs->model->layout : inputs->layout;

    return inputs->request.engine || (layout && layout_renames(layout));
}

const struct expr *inputs_stored_expr(const struct view_inputs *inputs,
                                      const struct model_tensor *source, struct arena *arena,
                                      struct error *err)
{
    struct leaf leaf = {
        .model = inputs->model,
        .source = source,
        .unsettled = source->differs && !inputs_settles(inputs, source->tensor.name),
    };

    return leaf_expr(leaf, &source->tensor, arena, err);
}
