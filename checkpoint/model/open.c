/* Builds the model of a committed version again, from what its commit recorded. */
#include <string.h>

#include "checkpoint/catalog/documents.h"
#include "checkpoint/model/build.h"
#include "checkpoint/model/contents.h"
#include "checkpoint/model/described.h"
#include "checkpoint/model/judge.h"
#include "checkpoint/model/private.h"
#include "checkpoint/record/record_series.h"
#include "layouts/layout.h"

struct loading {
    const struct version *version;
    const struct contents *contents;
    const struct model_record *record;
    struct digest identity;
    const char *from;     /* NULL for the committed layout. */
    struct digest layout; /* Of the document that `from` names. */
    struct bytes key;     /* Empty, or one that opens every file. */
};

static struct model_options options_of(const struct loading *loading)
{
    const struct model_record *record = loading->record;

    return (struct model_options){
        .identity = loading->identity,
        .store = loading->version->store,
        .rows = loading->contents->files,
        .row_count = loading->contents->file_count,
        .reading = record->examined && !loading->from ? MODEL_READ_BEFORE : MODEL_READ,
        .key = loading->key,
        .allow_missing_tensors = record->allow_missing_tensors || !loading->from,
        .allow_equal_slices = record->allow_equal_slices || loading->from,
        .proven = !loading->from,
        .of_format_1 = loading->contents->of_format_1,
    };
}

static int find_sources(const struct loading *loading, int64_t *files, struct error *err)
{
    for (size_t i = 0; i < loading->record->source_count; i++) {
        const char *path = loading->record->sources[i].path;
        const struct file_row *row = contents_find_file(loading->contents, path);

        if (!row)
            return error_set(err, ERROR_DAMAGED, "the index has lost %s; restore it from a backup",
                             path);
        files[i] = row->seq;
    }
    return 0;
}

static int add_sources(const struct loading *loading, struct model_builder *builder,
                       struct error *err)
{
    size_t count = loading->record->source_count;
    int64_t *files = arena_alloc(&builder->arena, count, sizeof *files, err);
    struct record_series *series;
    int rc = 0;

    if (!files || find_sources(loading, files, err) < 0 ||
        record_series_open(loading->version->store, files, count, &series, err) < 0)
        return -1;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        const struct model_source *source = &loading->record->sources[i];
        const struct file_record *record;

        if (record_series_next(series, &record, err) < 0)
            rc = error_wrap(err, "%s", source->path);
        else
            rc = (builder->description ? described_add : model_builder_add)(builder, source,
                                                                            files[i], record, err);
    }
    record_series_close(series);
    return rc;
}

static int start_as_committed(const struct model_record *record, struct model_builder *builder,
                              struct error *err)
{
    struct description *description;

    if (!record->described.data)
        return layout_deserialize(record->layout, &builder->layout, err);
    description = arena_alloc(&builder->arena, 1, sizeof *description, err);
    if (!description ||
        description_decode(record->described, &builder->arena, description, err) < 0)
        return -1;
    return described_start(builder, description, record->source_count, err);
}

static int build_as_committed(const struct loading *loading, struct model_builder *builder,
                              const struct model **out, struct error *err)
{
    struct model_options options = options_of(loading);
    struct model_findings findings;
    const struct model *model;

    if (start_as_committed(loading->record, builder, err) < 0 ||
        add_sources(loading, builder, err) < 0 ||
        model_build(builder, &options, &model, &findings, err) < 0)
        return -1;
    if (findings.fingerprint != loading->record->fingerprint) {
        model_close(model);
        return error_set(err, ERROR_DAMAGED,
                         "the pieces of version '%s' no longer fit together as they did at its "
                         "commit; its files can still be fetched from files.tar",
                         loading->version->row.name);
    }
    *out = model;
    return 0;
}

/* The model gets a layout of its own, since fitting it to the files changes it. */
static int build_from(const struct loading *loading, struct model_builder *builder,
                      const struct model **out, struct error *err)
{
    struct model_options options = options_of(loading);
    struct model_findings findings;

    if (loading->record->described.data)
        return error_set_code(err, CODE_LAYOUT_MISMATCH,
                              "the files of version '%s' say themselves how their tensors are cut, "
                              "so leave out from=",
                              loading->version->row.name);
    if (documents_load_layout(loading->version->store, loading->version->row.run, loading->from,
                              &loading->layout, &builder->layout, err) < 0 ||
        add_sources(loading, builder, err) < 0)
        return -1;
    if (model_builder_fit(builder, loading->record->job_ranks, err) < 0 ||
        model_build(builder, &options, out, &findings, err) < 0)
        return error_wrap(err, "from=%s", loading->from);
    if (model_check_source(*out, err) < 0) {
        model_close(*out);
        return error_wrap(err, "from=%s", loading->from);
    }
    return 0;
}

static int load_model(void *context, struct cached **out, struct error *err)
{
    const struct loading *loading = context;
    struct model_builder builder = {0};
    const struct model *model = NULL;
    int rc = (loading->from ? build_from : build_as_committed)(loading, &builder, &model, err);

    if (rc == 0)
        *out = &model->own->cached;
    model_builder_release(&builder);
    return rc;
}

void model_keep(struct store *store, const struct model *model)
{
    struct digest key = cache_key("model", &model->identity);

    cache_put(store->cache, &key, &model->own->cached);
}

static int refuse_unsplit(const struct loading *loading, const char *tensor, struct error *err)
{
    return error_set_code(err, CODE_LOOKS_UNSPLIT,
                          "the layout of version '%s' describes slices, but its files seem to hold "
                          "%s%.300s%s whole, as integrated_save writes them; say from=replicated "
                          "if all tensors are whole, from=source if all are slices, or from=NAME "
                          "with a layout that cuts only the slices",
                          loading->version->row.name, tensor ? "tensors such as '" : "tensors",
                          tensor ? tensor : "", tensor ? "'" : "");
}

static int check_readiness(const struct loading *loading, const char *from, struct error *err)
{
    if (loading->record->readiness == MODEL_UNVERIFIED)
        return error_set_code(err, CODE_UNVERIFIED,
                              "version '%s' has encrypted files that were uploaded without their "
                              "key, so it has no views; fetch its files as they are, or upload "
                              "them as a new version with Checkpoint-Key",
                              loading->version->row.name);
    if (loading->record->readiness == MODEL_UNDECIDED && !from)
        return refuse_unsplit(loading, NULL, err);
    return 0;
}

/* Only one key opens a model's files, so the cache's key need not tell which it was. */
static int get_model(struct loading *loading, const struct model **out, struct error *err)
{
    struct digest key =
        cache_key(loading->key.size ? "model with key" : "model", &loading->identity);
    struct cached *cached;

    if (cache_get(loading->version->store->cache, &key, load_model, loading, &cached, err) < 0)
        return -1;
    *out = &CACHED_OWNER(cached, struct model_private, cached)->model;
    return 0;
}

static int open_chosen(struct loading *loading, const char *from, struct bytes key,
                       const struct model **out, struct error *err)
{
    const struct version_record *record = &loading->contents->record;
    const struct version *version = loading->version;
    bool is_main = record->has_main && loading->record == record->models;
    const struct model *model;
    struct error ignored;

    if (from && strcmp(from, "source") != 0) {
        loading->from = from;
        if (documents_digest(version->store, DOCUMENT_LAYOUT, version->row.run, from,
                             &loading->layout, err) < 0)
            return -1;
    }
    loading->identity = model_identity(version->row.id, is_main ? NULL : loading->record->name,
                                       loading->from ? &loading->layout : NULL);
    if (check_readiness(loading, from, err) < 0 || get_model(loading, &model, err) < 0)
        return -1;
    if (model->needs_key && model_check_key(model, key, &ignored) == 0) {
        model_close(model);
        loading->key = key;
        if (get_model(loading, &model, err) < 0)
            return -1;
    }
    if (model->own->unsplit && !from) {
        refuse_unsplit(loading, model->own->unsplit, err);
        model_close(model);
        return -1;
    }
    *out = model;
    return 0;
}

int model_open_with_key(const struct version *version, const char *name, const char *from,
                        struct bytes key, const struct model **out, struct error *err)
{
    struct loading loading = {.version = version};
    int rc = -1;

    if (contents_open(version, &loading.contents, err) == 0 &&
        contents_choose(loading.contents, name, &loading.record, err) == 0)
        rc = open_chosen(&loading, from, key, out, err);
    contents_close(loading.contents);
    return rc;
}

int model_open(const struct version *version, const char *name, const char *from,
               const struct model **out, struct error *err)
{
    return model_open_with_key(version, name, from, (struct bytes){0}, out, err);
}
