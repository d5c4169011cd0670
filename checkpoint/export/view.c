#include "checkpoint/export/view.h"

#include <string.h>

#include "base/checked.h"
#include "base/mem.h"
#include "base/text.h"
#include "checkpoint/export/files/files.h"
#include "checkpoint/export/packs/packs.h"
#include "checkpoint/export/view_parts.h"
#include "checkpoint/names.h"
#include "formats/mindspore/crc.h"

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
