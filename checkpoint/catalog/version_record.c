#include "checkpoint/catalog/version_record.h"

#include "base/digest.h"
#include "base/endian.h"
#include "layouts/message.h"
#include "proto/version_record.pb-c.h"

enum { REVISION = 2, CHECKSUM_SIZE = 8 };
/* The readiness that revision 1 gave a version with no model. */
enum { NO_WEIGHTS = 3 };

static ProtobufCBinaryData binary_of(struct bytes bytes)
{
    return (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
}

static struct bytes bytes_of(ProtobufCBinaryData binary)
{
    return (struct bytes){binary.data, binary.len};
}

static Committed__Folder *encode_folder(const struct model_folder *folder, struct arena *arena,
                                        struct error *err)
{
    Committed__Folder message = COMMITTED__FOLDER__INIT;

    message.path = (char *)folder->path;
    message.stem = (char *)folder->stem;
    message.variant = (char *)folder->variant;
    message.config = (char *)folder->config;
    message.rival_config = (char *)folder->rival_config;
    return arena_copy(arena, &message, sizeof message, err);
}

static Committed__Source *encode_source(const struct model_source *source, struct arena *arena,
                                        struct error *err)
{
    Committed__Source message = COMMITTED__SOURCE__INIT;

    message.path = (char *)source->path;
    message.rank = source->rank;
    message.skipped = source->skipped;
    message.n_skipped = source->skipped_count;
    return arena_copy(arena, &message, sizeof message, err);
}

static Committed__Model *encode_model(const struct model_record *model, struct arena *arena,
                                      struct error *err)
{
    Committed__Model message = COMMITTED__MODEL__INIT;

    message.sources = arena_alloc(arena, model->source_count, sizeof(Committed__Source *), err);
    if (!message.sources || !(message.folder = encode_folder(&model->folder, arena, err)))
        return NULL;
    for (size_t i = 0; i < model->source_count; i++) {
        if (!(message.sources[i] = encode_source(&model->sources[i], arena, err)))
            return NULL;
    }
    message.n_sources = model->source_count;
    message.name = (char *)model->name;
    message.readiness = model->readiness;
    message.layout = binary_of(model->layout);
    message.has_described = model->described.data != NULL;
    message.described = binary_of(model->described);
    message.job_ranks = model->job_ranks;
    message.allow_missing_tensors = model->allow_missing_tensors;
    message.fingerprint = model->fingerprint;
    message.has_tensor_count = message.has_ranked = message.has_module = true;
    message.tensor_count = model->tensor_count;
    message.ranked = model->ranked;
    message.module = model->module;
    message.has_examined = message.examined = model->examined;
    message.has_allow_equal_slices = message.allow_equal_slices = model->allow_equal_slices;
    return arena_copy(arena, &message, sizeof message, err);
}

static int append_message(const Committed__VersionRecord *message, struct buffer *out,
                          struct error *err)
{
    size_t size = committed__version_record__get_packed_size(message);
    uint8_t *start;

    if (buffer_append_fill(out, 0, size + CHECKSUM_SIZE, err) < 0)
        return -1;
    start = out->data + out->size - size - CHECKSUM_SIZE;
    committed__version_record__pack(message, start);
    endian_store_u64le(start + size, checksum_of(start, size));
    return 0;
}

int version_record_encode(const struct version_record *record, struct buffer *out,
                          struct error *err)
{
    Committed__VersionRecord message = COMMITTED__VERSION_RECORD__INIT;
    struct arena arena = {0};
    int rc = -1;

    message.models = arena_alloc(&arena, record->model_count, sizeof(Committed__Model *), err);
    if (!message.models || !(message.folder = encode_folder(&record->folder, &arena, err)))
        goto out;
    for (size_t i = 0; i < record->model_count; i++) {
        if (!(message.models[i] = encode_model(&record->models[i], &arena, err)))
            goto out;
    }
    message.n_models = record->model_count;
    message.revision = REVISION;
    message.description = binary_of(record->manifest_fields);
    message.has_has_main = message.has_uses = message.has_loads_as_uploaded = true;
    message.has_main = record->has_main;
    message.uses = binary_of(record->uses);
    message.loads_as_uploaded = record->loads_as_uploaded;
    rc = append_message(&message, out, err);
out:
    arena_release(&arena);
    return rc;
}

static int refuse_damaged(struct error *err)
{
    return error_set(err, ERROR_DAMAGED,
                     "the index's record of this version is damaged; restore it from a backup");
}

static void *unpack(const ProtobufCMessageDescriptor *type, struct bytes body, struct arena *arena,
                    struct error *err)
{
    void *message = NULL;

    if (message_unpack(type, body, SIZE_MAX, arena, &message, err) == 0 && !message)
        refuse_damaged(err);
    return message;
}

static struct model_folder decode_folder(const Committed__Folder *from)
{
    return (struct model_folder){from->path, from->stem, from->variant, from->config,
                                 from->rival_config};
}

static int decode_model(const Committed__Model *from, struct arena *arena, struct model_record *out,
                        struct error *err)
{
    struct model_source *sources = arena_alloc(arena, from->n_sources, sizeof *sources, err);

    if (!sources)
        return -1;
    if (from->readiness > MODEL_UNVERIFIED || from->n_sources == 0)
        return refuse_damaged(err);
    for (size_t i = 0; i < from->n_sources; i++) {
        const Committed__Source *source = from->sources[i];

        sources[i] =
            (struct model_source){source->path, source->rank, source->skipped, source->n_skipped};
    }
    *out = (struct model_record){
        .name = from->name ? from->name : "model",
        .folder = from->folder ? decode_folder(from->folder) : (struct model_folder){0},
        .readiness = (enum model_readiness)from->readiness,
        .sources = sources,
        .source_count = from->n_sources,
        .ranked = from->ranked,
        .module = from->module,
        .layout = bytes_of(from->layout),
        .described = bytes_of(from->described),
        .job_ranks = from->job_ranks,
        .allow_missing_tensors = from->allow_missing_tensors,
        .allow_equal_slices = from->allow_equal_slices,
        .examined = from->examined,
        .fingerprint = from->fingerprint,
        .tensor_count = from->tensor_count,
    };
    /* A description of no tensors has no bytes. */
    if (from->has_described && !out->described.data)
        out->described.data = (const uint8_t *)"";
    return 0;
}

static int decode_first_revision(struct bytes body, struct arena *arena, struct version_record *out,
                                 struct error *err)
{
    const Committed__Model *model = unpack(&committed__model__descriptor, body, arena, err);

    if (!model || !(out->models = arena_alloc(arena, 1, sizeof *out->models, err)))
        return -1;
    if (model->readiness == NO_WEIGHTS)
        return 0;
    out->model_count = 1;
    out->has_main = true;
    return decode_model(model, arena, out->models, err);
}

static int decode_surveyed(const Committed__VersionRecord *from, struct arena *arena,
                           struct version_record *out, struct error *err)
{
    if (!from->folder || (from->has_main && from->n_models == 0))
        return refuse_damaged(err);
    if (!(out->models = arena_alloc(arena, from->n_models, sizeof *out->models, err)))
        return -1;
    for (size_t i = 0; i < from->n_models; i++) {
        if (!from->models[i]->folder)
            return refuse_damaged(err);
        if (decode_model(from->models[i], arena, &out->models[i], err) < 0)
            return -1;
    }
    out->model_count = from->n_models;
    out->has_main = from->has_main;
    out->surveyed = true;
    out->folder = decode_folder(from->folder);
    out->uses = bytes_of(from->uses);
    out->loads_as_uploaded = from->loads_as_uploaded;
    return 0;
}

int version_record_decode(struct bytes encoded, struct arena *arena, struct version_record *out,
                          struct error *err)
{
    struct bytes body = {encoded.data, encoded.size - CHECKSUM_SIZE};
    const Committed__VersionRecord *message;
    struct version_record record = {0};

    if (encoded.size < CHECKSUM_SIZE ||
        endian_load_u64le(body.data + body.size) != checksum_of(body.data, body.size))
        return refuse_damaged(err);
    if (!(message = unpack(&committed__version_record__descriptor, body, arena, err)))
        return -1;
    if (message->revision > REVISION)
        return error_set_code(err, CODE_NEWER_FORMAT,
                              "a newer ckptd committed this version; upgrade this server");
    if (message->revision == 1 ? decode_first_revision(body, arena, &record, err) < 0
                               : decode_surveyed(message, arena, &record, err) < 0)
        return -1;
    record.manifest_fields = bytes_of(message->description);
    *out = record;
    return 0;
}
