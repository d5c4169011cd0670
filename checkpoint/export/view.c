#include "checkpoint/export/view.h"

#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/keyed_lock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "checkpoint/export/files/files.h"
#include "checkpoint/export/packs/packs.h"
#include "checkpoint/export/view_parts.h"
#include "checkpoint/names.h"
#include "formats/mindspore/crc.h"
#include "storage/index/meanings.h"
#include "storage/index/view_digests.h"

int view_new(struct version *version, const struct view_request *request, struct view **out,
             struct error *err)
{
    struct view *view = mem_alloc(1, sizeof *view, err);

    if (!view)
        return -1;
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
    byte_reader_close(view->reader);
    byte_source_close(view->source);
    file_set_close(view->folder);
    inputs_release(&view->inputs);
    free(view);
}

int view_finish(struct view *view, const char *file_name, struct error *err)
{
    struct view_inputs *inputs = &view->inputs;
    char *name = file_name ? arena_strdup(&inputs->arena, file_name, err) : NULL;

    if (!name || byte_reader_open(view->source, inputs, &view->reader, err) < 0)
        return -1;
    for (char *slash = strchr(name, '/'); slash; slash = strchr(slash, '/'))
        *slash = '_';
    view->info.size = view->source->size;
    view->info.file_name = name;
    view->info.version_id = inputs->version->row.id;
    /* An uploaded page is never given a type that a browser would run. */
    if (!view->info.content_type)
        view->info.content_type = "application/octet-stream";
    view->info.moving =
        inputs->version->moving || (inputs->config_version && inputs->config_version->moving);
    if (!inputs->request.output_key.size)
        digest_to_hex(&view->source->identity, view->info.etag);
    return 0;
}

static int open_file(struct view *view, struct error *err)
{
    struct view_inputs *inputs = &view->inputs;
    char path[LIMIT_PATH + 1];
    struct file_row file;

    if (names_parse_path(inputs->request.name, path, err) < 0 ||
        version_find_file(inputs->version, path, &inputs->arena, &file, err) < 0 ||
        byte_source_new_original(&file, &view->source, err) < 0)
        return -1;
    return view_finish(view, text_base_name(path), err);
}

static int build_tar(const struct view_inputs *inputs, const void *folder,
                     const struct byte_source **out, struct error *err)
{
    return tar_file_new(inputs, folder, out, err);
}

static int open_tar(struct view *view, struct error *err)
{
    static file_set_fill *const fills[] = {
        [VIEW_PACK_NONE] = uploaded_folder_fill,
        [VIEW_PACK_RANKS] = pack_ranks_fill,
        [VIEW_PACK_UNIFIED] = pack_unified_fill,
        [VIEW_PACK_HF] = pack_hf_fill,
    };
    struct view_inputs *inputs = &view->inputs;
    const struct version_row *row = &inputs->version->row;
    bool uploaded = inputs->request.subject == VIEW_FILES_TAR;
    struct digest key;

    if ((!uploaded && inputs_prepare(inputs, err) < 0) ||
        file_set_open(inputs, "folder of a tar", fills[inputs->request.pack], &view->folder, err) <
            0)
        return -1;
    key = inputs_cache_key(inputs, "tar", VIEW_STAGE_FILE, RANK_NONE);
    if ((inputs_are_cacheable(inputs)
             ? byte_source_open(inputs, &key, build_tar, view->folder, &view->source, err)
             : build_tar(inputs, view->folder, &view->source, err)) < 0)
        return -1;
    view->info.content_type = "application/x-tar";
    return view_finish(view, arena_format(&inputs->arena, err, "%s-%s.tar", row->run, row->name),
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

static int build_weights(const struct view_inputs *inputs, const void *set,
                         const struct byte_source **out, struct error *err)
{
    return weights_file_new(inputs, set, inputs->request.format, out, err);
}

static int open_weights(struct view *view, struct error *err)
{
    struct view_inputs *inputs = &view->inputs;
    const struct tensor_set *set;
    struct digest key;
    int rc;

    if (inputs_prepare(inputs, err) < 0 ||
        tensor_set_open(inputs, inputs->request.rank, &set, err) < 0)
        return -1;
    key = inputs_cache_key(inputs, "weights file", VIEW_STAGE_FILE, set->rank);
    rc = byte_source_open(inputs, &key, build_weights, set, &view->source, err);
    if (rc == 0)
        rc = view_finish(view, name_weights(inputs, set, err), err);
    tensor_set_close(set);
    return rc;
}

static int open_tensor(struct view *view, struct error *err)
{
    struct view_inputs *inputs = &view->inputs;
    const char *shape = "";
    struct tensor tensor;

    if (inputs_load_model(inputs, err) < 0 ||
        model_check_key(inputs->model, inputs_key(inputs), err) < 0 ||
        inputs_choose(inputs, err) < 0 || tensor_file_new(inputs, &view->source, &tensor, err) < 0)
        return -1;
    for (uint32_t dim = 0; shape && dim < tensor.shape.ndim; dim++)
        shape = arena_format(&inputs->arena, err, "%s%s%lu", shape, dim ? "," : "",
                             tensor.shape.dims[dim]);
    if (!shape)
        return -1;
    view->info.tensor_dtype = dtype_name(tensor.dtype);
    view->info.tensor_shape = shape;
    return view_finish(view,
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

/* What an open version serves has a name of its own in meanings.h. It is empty for other views. */
enum { UPLOADED_NAME_SIZE = LIMIT_NAME + LIMIT_PATH + 2 };

static void name_uploaded(const struct view *view, const char *version,
                          char name[UPLOADED_NAME_SIZE])
{
    const struct view_request *request = &view->inputs.request;

    *name = '\0';
    if (request->subject == VIEW_FILE || request->subject == VIEW_FILES_TAR)
        snprintf(name, UPLOADED_NAME_SIZE, "%s/%s", version, request->name ? request->name : "");
}

static struct bytes identity_of(const struct view *view)
{
    return (struct bytes){view->source->identity.bytes, DIGEST_SIZE};
}

int view_check_resumable(struct view *view, const char *reference, struct error *err)
{
    static const char WAY_OUT[] = "download from the start, or send If-Range with the ETag of the "
                                  "first reply";
    const struct version_row *row = &view->inputs.version->row;
    const struct view_request *request = &view->inputs.request;
    const char *layouts = meanings_document_scope(DOCUMENT_LAYOUT);
    char uploaded[UPLOADED_NAME_SIZE];
    const struct {
        const char *what, *scope, *name;
        struct bytes now;
    } names[] = {
        {"version", row->run, reference, {0}},
        {"download", row->run, uploaded, identity_of(view)},
        {"config= version", request->other.run, request->other.reference, {0}},
        {"layout", layouts, request->layout, {0}},
        {"layout", layouts, request->from, {0}},
        {"name map", meanings_document_scope(DOCUMENT_NAME_MAP), request->name_map, {0}},
    };

    if (row->state != VERSION_COMMITTED)
        return error_set_code(err, CODE_MOVING_NAME,
                              "version '%s' is still open, so its files may have changed since the "
                              "download began; %s",
                              row->name, WAY_OUT);
    name_uploaded(view, reference, uploaded);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        bool reused = false;

        if (names[i].name && *names[i].name &&
            index_name_was_reused(view->inputs.store->index, names[i].scope, names[i].name,
                                  names[i].now, &reused, err) < 0)
            return -1;
        if (reused)
            return error_set_code(
                err, CODE_MOVING_NAME,
                "the %s '%.300s' has meant other bytes before, so the range could "
                "join two different files; %s",
                names[i].what, names[i].name, WAY_OUT);
    }
    return 0;
}

void view_note_download(struct view *view)
{
    const struct version_row *row = &view->inputs.version->row;
    char name[UPLOADED_NAME_SIZE];
    struct error err;

    /* Readers that take checksums, as a job's ranks do at every save, resume by ETag. */
    if (row->state == VERSION_COMMITTED || view->checked.read)
        return;
    name_uploaded(view, row->name, name);
    /* Reading must work on a full disk. */
    if (index_meaning_note(view->inputs.store->index, row->run, name, identity_of(view), &err) < 0)
        log_message(LOG_WARN, "a download of an open version was not noted: %s", err.message);
}

static int read_plain(void *reader, uint64_t offset, void *out, size_t size, struct error *err)
{
    return byte_reader_read(reader, offset, out, size, err);
}

void view_add_checksums(struct view *view, const char *label)
{
    struct view_info *info = &view->info;
    const char *texts[] = {label, info->tensor_dtype, info->tensor_shape};
    struct hasher hasher;
    struct digest identity;
    uint32_t seed = 0;

    for (size_t i = 0; i < COUNT_OF(texts) && texts[i]; i++)
        seed = crc_add(seed, texts[i], strlen(texts[i]));
    view->checked = (struct checked_blocks){
        .read = read_plain, .source = view->reader, .plain_size = info->size, .seed = seed};
    info->size = checked_blocks_size(info->size);
    info->content_type = "application/octet-stream";
    if (!*info->etag)
        return;
    hasher_init(&hasher);
    hasher_add_text(&hasher, info->etag);
    hasher_add_u64(&hasher, seed);
    identity = hasher_finish(&hasher);
    digest_to_hex(&identity, info->etag);
}

/* With checksums, `end` lies at or past the last plain byte that is needed. */
void view_expect_end(struct view *view, uint64_t end)
{
    view->reader->end = min_u64(end, view->source->size);
}

int view_read(struct view *view, uint64_t offset, void *out, size_t size, struct error *err)
{
    if (view->checked.read)
        return checked_blocks_read(&view->checked, offset, out, size, err);
    return read_plain(view->reader, offset, out, size, err);
}

static void hash_block(void *context, struct bytes block)
{
    hasher_add(context, block.data, block.size);
}

static int compute_sha256(struct view *view, struct digest *out, struct error *err)
{
    struct hasher hasher;

    hasher_init(&hasher);
    if (byte_reader_scan(view->reader, 0, view->source->size, hash_block, &hasher, err) < 0)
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
