#include "checkpoint/export/patch/patch_view.h"

#include "checkpoint/export/patch/patch_cache.h"
#include "checkpoint/export/planned_file.h"
#include "checkpoint/export/view_parts.h"
#include "storage/index/meanings.h"

/* It belongs to one request and never enters the store's cache, so its release may close files. */
struct patch_source {
    struct byte_source source;
    struct patch_cache *cache;
    const struct patch *patch;
    const struct byte_source *tensors;
};

static int start_reader(struct byte_reader *reader, struct error *err)
{
    return byte_reader_open(((const struct patch_source *)reader->source)->tensors, reader->inputs,
                            &((struct wrapped_reader *)reader)->inner, err);
}

static int read_patch(struct byte_reader *reader, uint64_t offset, uint8_t *out, size_t size,
                      struct error *err)
{
    return patch_read(((const struct patch_source *)reader->source)->patch,
                      ((struct wrapped_reader *)reader)->inner, offset, out, size, err);
}

static void release_source(struct byte_source *source)
{
    struct patch_source *own = (struct patch_source *)source;

    if (own->patch)
        patch_cache_put_back(own->cache, own->patch);
    byte_source_close(own->tensors);
}

static int build_tensor_bytes(const struct view_inputs *inputs, const void *what,
                              const struct byte_source **out, struct error *err)
{
    const struct tensor_set *set = what;
    struct planned_file *file;

    (void)inputs;
    if (planned_file_new(set, &file, err) < 0)
        return -1;
    for (const struct named_expr *at = set->tensors; at < set->tensors + set->count; at++) {
        if (byte_plan_add_tensor(&file->plan, at, 0, at->expr->type.bytes, err) < 0) {
            byte_source_close(&file->source);
            return -1;
        }
    }
    planned_file_finish(file);
    *out = &file->source;
    return 0;
}

/* Adds the side to the patch's key, which so covers Checkpoint-Key too. */
static int side_open(struct view_inputs *inputs, struct patch_side *side, struct hasher *patch_key,
                     struct error *err)
{
    struct digest key;

    side->inputs = inputs;
    if (inputs_prepare(inputs, err) < 0 ||
        tensor_set_open(inputs, inputs->request.rank, &side->set, err) < 0)
        return -1;
    key = inputs_cache_key(inputs, "tensor bytes", VIEW_STAGE_RANK, side->set->rank);
    hasher_add(patch_key, &key, sizeof key);
    return byte_source_open(inputs, &key, build_tensor_bytes, side->set, &side->bytes, err);
}

static void side_release(struct patch_side *side)
{
    byte_source_close(side->bytes);
    tensor_set_close(side->set);
}

static int open_source(struct view *view, struct view_inputs *base, struct error *err)
{
    static const struct byte_source_ops ops = {sizeof(struct wrapped_reader), start_reader,
                                               read_patch, wrapped_file_stop, release_source};
    struct patch_source *own = byte_source_new(&ops, sizeof *own, err);
    struct patch_side now = {0}, before = {0};
    struct hasher hasher;
    struct digest key;
    int rc = -1;

    if (!own)
        return -1;
    view->source = &own->source;
    own->cache = base->store->patches;
    hasher_init(&hasher);
    if (side_open(&view->inputs, &now, &hasher, err) < 0)
        goto out;
    if (side_open(base, &before, &hasher, err) < 0) {
        error_prefix(err, "against=");
        goto out;
    }
    key = hasher_finish(&hasher);
    if (patch_cache_get(own->cache, &key, &now, &before, &own->patch, err) < 0)
        goto out;
    own->tensors = byte_source_retain(now.bytes);
    own->source.size = own->patch->size;
    own->source.identity = own->patch->identity;
    rc = 0;
out:
    side_release(&now);
    side_release(&before);
    return rc;
}

int patch_view_open(struct version *version, const struct view_other *against,
                    const struct view_request *request, struct view **out, struct error *err)
{
    struct store *store = version->store;
    struct view_inputs base = {0};
    struct version *other = NULL;
    struct view *view = NULL;
    bool reused = false;
    int rc = -1;

    if (view_new(version, request, &view, err) < 0)
        return -1;
    if (version_open_for_reader(store, against->run, against->reference, NULL, &other, err) < 0 ||
        inputs_init(&base, other, request, err) < 0) {
        error_prefix(err, "against=");
        goto out;
    }
    if (index_name_was_reused(store->index, against->run, against->reference, (struct bytes){0},
                              &reused, err) < 0 ||
        open_source(view, &base, err) < 0 || view_finish(view, "patch.safetensors", err) < 0)
        goto out;
    view->info.moving |= other->moving || reused;
    *out = view;
    view = NULL;
    rc = 0;
out:
    view_close(view);
    inputs_release(&base);
    version_close(other);
    return rc;
}
