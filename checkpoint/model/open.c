/* Builds the model of a committed version again, from what its commit settled. */
#include <string.h>

#include "checkpoint/catalog/documents.h"
#include "checkpoint/catalog/version.h"
#include "checkpoint/model/build.h"
#include "checkpoint/model/private.h"
#include "layouts/layout.h"

struct loading {
    const struct version *version;
    struct digest identity;
    const char *from;     /* NULL for the committed layout. */
    struct digest layout; /* Of the document that `from` names. */
};

static int check_readiness(const struct version_row *row, enum version_readiness readiness,
                           struct error *err)
{
    if (readiness == VERSION_NO_WEIGHTS)
        return error_set_code(err, CODE_NO_WEIGHTS,
                              "version '%s' has no .ckpt or safetensors weights; "
                              "fetch its files from files/ or files.tar",
                              row->name);
    if (readiness == VERSION_UNVERIFIED)
        return error_set_code(err, CODE_UNVERIFIED,
                              "version '%s' has encrypted files that were uploaded without their "
                              "key, so it has no views; fetch its files as they are, or upload "
                              "them as a new version with Checkpoint-Key",
                              row->name);
    return 0;
}

static int compare_with_path(const void *path, const void *row)
{
    return strcmp(path, ((const struct file_row *)row)->path);
}

static int add_sources(const struct version *version, const struct version_record *settled,
                       struct arena *arena, struct model_builder *builder, struct error *err)
{
    struct index *index = version->store->index;
    struct file_row *rows;
    size_t count;

    if (index_files_list(index, version->row.seq, arena, &rows, &count, err) < 0)
        return -1;
    for (size_t i = 0; i < settled->source_count; i++) {
        const struct version_source *source = &settled->sources[i];
        const struct file_row *row =
            count ? bsearch(source->path, rows, count, sizeof *rows, compare_with_path) : NULL;
        struct file_record *record;
        int rc;

        if (!row)
            return error_set(err, ERROR_DAMAGED, "the index has lost %s; restore it from a backup",
                             source->path);
        if (file_record_load(index, row->seq, &record, err) < 0)
            return error_wrap(err, "%s", source->path);
        rc = model_builder_add(builder, source, row->seq, record, err);
        file_record_free(record);
        if (rc < 0)
            return -1;
    }
    return 0;
}

static int build_as_committed(const struct loading *loading, const struct version_record *settled,
                              struct model_builder *builder, const struct model **out,
                              struct error *err)
{
    struct model_order order = {loading->identity, true};
    struct model_findings findings;
    const struct model *model;

    if (model_build(builder, &order, &model, &findings, err) < 0)
        return -1;
    if (findings.fingerprint != settled->fingerprint) {
        model_close(model);
        return error_set(err, ERROR_DAMAGED,
                         "the pieces of version '%s' no longer fit together as they did at its "
                         "commit; its files can still be fetched from files.tar",
                         loading->version->row.name);
    }
    if (settled->readiness == VERSION_UNDECIDED)
        model_mark_undecided(model);
    *out = model;
    return 0;
}

static int build_from(const struct loading *loading, const struct version_record *settled,
                      struct model_builder *builder, const struct model **out, struct error *err)
{
    struct model_order order = {loading->identity, settled->allow_missing_tensors};
    struct model_findings findings;

    if (model_builder_fit(builder, settled->job_ranks, err) < 0 ||
        model_build(builder, &order, out, &findings, err) < 0)
        return error_wrap(err, "from=%s", loading->from);
    return 0;
}

/* The model gets a layout of its own, since fitting it to the files changes it. */
static int load_layout(const struct loading *loading, const struct version_record *settled,
                       struct layout **out, struct error *err)
{
    if (!loading->from)
        return layout_deserialize(settled->layout, out, err);
    return documents_load_layout(loading->version->store, loading->from, &loading->layout, out,
                                 err);
}

static int load_model(void *context, struct cached **out, struct error *err)
{
    struct loading *loading = context;
    const struct version *version = loading->version;
    struct model_builder builder = {0};
    const struct model *model = NULL;
    struct version_record settled;
    struct buffer encoded = {0};
    struct arena arena = {0};
    int rc = -1;

    if (index_version_record(version->store->index, version->row.seq, &encoded, err) < 0 ||
        version_record_decode((struct bytes){encoded.data, encoded.size}, &arena, &settled, err) <
            0 ||
        check_readiness(&version->row, settled.readiness, err) < 0 ||
        load_layout(loading, &settled, &builder.layout, err) < 0 ||
        add_sources(version, &settled, &arena, &builder, err) < 0)
        goto out;
    rc =
        (loading->from ? build_from : build_as_committed)(loading, &settled, &builder, &model, err);
    if (rc == 0)
        *out = &model->own->cached;
out:
    model_builder_release(&builder);
    arena_release(&arena);
    buffer_release(&encoded);
    return rc;
}

void model_keep(struct store *store, const struct model *model)
{
    struct digest key = cache_key("model", &model->identity);

    cache_put(store->cache, &key, &model->own->cached);
}

int model_open(const struct version *version, const char *from, const struct model **out,
               struct error *err)
{
    struct loading loading = {.version = version};
    const struct model *model;
    struct cached *cached;
    struct digest key;

    if (version_require_committed(version, err) < 0)
        return -1;
    if (from && strcmp(from, "source") != 0) {
        loading.from = from;
        if (documents_digest(version->store, DOCUMENT_LAYOUT, from, &loading.layout, err) < 0)
            return -1;
    }
    loading.identity = model_identity(version->row.id, loading.from ? &loading.layout : NULL);
    key = cache_key("model", &loading.identity);
    if (cache_get(version->store->cache, &key, load_model, &loading, &cached, err) < 0)
        return -1;
    model = &CACHED_OWNER(cached, struct model_private, cached)->model;
    if (!from && model->own->undecided) {
        model_close(model);
        return error_set_code(
            err, CODE_LOOKS_UNSPLIT,
            "the strategy in version '%s' describes slices, but its files look "
            "like whole tensors, as integrated_save writes them; say "
            "from=replicated if they are whole, or from=source if they are slices",
            version->row.name);
    }
    *out = model;
    return 0;
}
