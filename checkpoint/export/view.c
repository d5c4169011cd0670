#include "checkpoint/export/view.h"

#include <string.h>

#include "base/checked.h"
#include "base/keyed_lock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "checkpoint/export/files/tar.h"
#include "checkpoint/export/files/tensor.h"
#include "checkpoint/export/packs/pack.h"
#include "checkpoint/export/packs/uploaded.h"
#include "checkpoint/export/view_parts.h"
#include "checkpoint/export/weights_file.h"
#include "checkpoint/names.h"
#include "storage/index/view_digests.h"

int view_new(struct version *version, const struct view_request *request, struct view **out,
             struct error *err)
{
    struct view *view = mem_alloc(1, sizeof *view, err);

    if (!view)
        return -1;
    view->folder.inputs = &view->inputs;
    if (inputs_init(&view->inputs, version, request, err) < 0) {
        view_close(view);
        return -1;
    }
    *out = view;
    return 0;
}

void view_close(struct view *view)
{
    if (!view)
        return;
    byte_source_close(view->content);
    file_set_release(&view->folder);
    inputs_release(&view->inputs);
    free(view);
}

int view_describe(struct view *view, const char *file_name, struct error *err)
{
    struct view_inputs *inputs = &view->inputs;
    char *name = file_name ? arena_strdup(&inputs->arena, file_name, err) : NULL;

    if (!name)
        return -1;
    for (char *slash = strchr(name, '/'); slash; slash = strchr(slash, '/'))
        *slash = '_';
    view->info.size = view->content->size;
    view->info.file_name = name;
    /* An uploaded page is never given a type that a browser would run. */
    if (!view->info.content_type)
        view->info.content_type = "application/octet-stream";
    view->info.moving =
        inputs->version->moving || (inputs->config_version && inputs->config_version->moving);
    if (!inputs->request.output_key.size)
        digest_to_hex(&view->content->identity, view->info.etag);
    return 0;
}

static int open_file(struct view *view, struct error *err)
{
    struct view_inputs *inputs = &view->inputs;
    char path[LIMIT_PATH + 1];
    struct file_row file;

    if (names_parse_path(inputs->request.name, path, err) < 0 ||
        index_file_find(inputs->store->index, inputs->version->row.seq, path, &inputs->arena, &file,
                        err) < 0 ||
        byte_source_open_original(inputs->store, &file, &view->content, err) < 0)
        return -1;
    return view_describe(view, text_base_name(path), err);
}

static int open_tar(struct view *view, struct error *err)
{
    struct view_inputs *inputs = &view->inputs;
    const struct version_row *row = &inputs->version->row;

    if (inputs->request.subject == VIEW_FILES_TAR
            ? uploaded_folder_fill(&view->folder, err) < 0
            : inputs_prepare(inputs, err) < 0 || pack_fill(&view->folder, err) < 0)
        return -1;
    if (tar_file_open(&view->folder, &view->content, err) < 0)
        return -1;
    view->info.content_type = "application/x-tar";
    return view_describe(view, arena_format(&inputs->arena, err, "%s-%s.tar", row->run, row->name),
                         err);
}

/* An engine names its own files, and the rest are named so that ranks do not overwrite each other.
 */
static const char *name_weights(struct view_inputs *inputs, const struct tensor_set *set,
                                struct error *err)
{
    const char *extension = weights_file_extension(inputs->request.format);
    const char *own = set->file_name;

    if (own)
        return arena_format(&inputs->arena, err, "%.*s.%s", (int)(strrchr(own, '.') - own), own,
                            extension);
    if (set->rank == RANK_NONE)
        return arena_format(&inputs->arena, err, "model.%s", extension);
    return arena_format(&inputs->arena, err, "model-rank_%ld.%s", set->rank, extension);
}

static int open_weights(struct view *view, struct error *err)
{
    struct view_inputs *inputs = &view->inputs;
    struct tensor_set set = {0};
    const char *name = NULL;

    if (inputs_prepare(inputs, err) == 0 &&
        tensor_set_build(inputs, inputs->request.rank, &set, err) == 0)
        name = name_weights(inputs, &set, err);
    if (!name) {
        tensor_set_release(&set);
        return -1;
    }
    if (weights_file_open(inputs, &set, inputs->request.format, &view->content, err) < 0)
        return -1;
    return view_describe(view, name, err);
}

static int open_tensor(struct view *view, struct error *err)
{
    struct view_inputs *inputs = &view->inputs;
    const char *shape = "";
    struct tensor tensor;

    if (tensor_file_open(inputs, &view->content, &tensor, err) < 0)
        return -1;
    for (uint32_t dim = 0; shape && dim < tensor.shape.ndim; dim++)
        shape = arena_format(&inputs->arena, err, "%s%s%lu", shape, dim ? "," : "",
                             tensor.shape.dims[dim]);
    if (!shape)
        return -1;
    view->info.tensor_dtype = dtype_name(tensor.dtype);
    view->info.tensor_shape = shape;
    return view_describe(view,
                         arena_format(&inputs->arena, err, "%s.%s", tensor.name,
                                      inputs->request.format == VIEW_NPY ? "npy" : "bin"),
                         err);
}

static int open_subject(struct view *view, struct error *err)
{
    const struct view_request *request = &view->inputs.request;

    if (request->subject == VIEW_FILE)
        return open_file(view, err);
    if (request->subject == VIEW_TENSOR)
        return open_tensor(view, err);
    if (request->subject == VIEW_FILES_TAR || request->pack)
        return open_tar(view, err);
    return open_weights(view, err);
}

int view_open(struct version *version, const struct view_request *request, struct view **out,
              struct error *err)
{
    struct view *view = NULL;

    if (view_new(version, request, &view, err) < 0)
        return -1;
    if (open_subject(view, err) < 0) {
        view_close(view);
        return -1;
    }
    *out = view;
    return 0;
}

const struct view_info *view_info(const struct view *view)
{
    return &view->info;
}

void view_expect_end(struct view *view, uint64_t end)
{
    view->content->end = min_u64(end, view->content->size);
}

int view_read(struct view *view, uint64_t offset, void *out, size_t size, struct error *err)
{
    return byte_source_read(view->content, offset, out, size, err);
}

static void hash_block(void *context, struct bytes block)
{
    hasher_add(context, block.data, block.size);
}

static int compute_sha256(struct view *view, struct digest *out, struct error *err)
{
    struct hasher hasher;

    hasher_init(&hasher);
    if (byte_source_scan(view->content, view->inputs.store->budget, 0, view->content->size,
                         hash_block, &hasher, err) < 0)
        return -1;
    *out = hasher_finish(&hasher);
    return 0;
}

static int find_or_compute_sha256(struct view *view, struct digest *out, struct error *err)
{
    struct index *index = view->inputs.store->index;
    int64_t version = view->inputs.version->row.seq;
    struct error unkept;
    bool found = false;

    if (index_view_digest_find(index, version, view->info.etag, out, &found, err) < 0)
        return -1;
    if (found)
        return 0;
    if (compute_sha256(view, out, err) < 0)
        return -1;
    /* Reading must work on a full disk. */
    if (index_view_digest_put(index, version, view->info.etag, out, &unkept) < 0)
        log_message(LOG_WARN, "a view's digest was not kept: %s", unkept.message);
    return 0;
}

int view_sha256(struct view *view, struct digest *out, struct error *err)
{
    struct keyed_lock *lock = view->inputs.store->view_digests;
    struct keyed_hold hold;
    int rc;

    if (!view->info.etag[0])
        return error_set(err, ERROR_BAD_REQUEST,
                         "an encrypted reply differs on every request, so it has no digest");
    /* The digest of a small plaintext would give it away, so it never reaches the disk. */
    if (view->inputs.request.key.size)
        return compute_sha256(view, out, err);
    /* The pods of a job ask together. */
    keyed_lock_acquire(lock, view->info.etag, sizeof view->info.etag, &hold);
    rc = find_or_compute_sha256(view, out, err);
    keyed_lock_release(lock, &hold);
    return rc;
}
