#include "checkpoint/catalog/version_record.h"

#include "base/digest.h"
#include "base/endian.h"
#include "base/json.h"
#include "base/mem.h"
#include "proto/version_record.pb-c.h"

enum { REVISION = 1, CHECKSUM_SIZE = 8 };

static ProtobufCBinaryData binary_of(struct bytes bytes)
{
    return (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
}

static int append_message(const Settled__VersionRecord *message, struct buffer *out,
                          struct error *err)
{
    size_t size = settled__version_record__get_packed_size(message);
    uint8_t *start;

    if (buffer_append_fill(out, 0, size + CHECKSUM_SIZE, err) < 0)
        return -1;
    start = out->data + out->size - size - CHECKSUM_SIZE;
    settled__version_record__pack(message, start);
    endian_store_u64le(start + size, checksum_of(start, size));
    return 0;
}

int version_record_encode(const struct version_record *record, struct buffer *out,
                          struct error *err)
{
    Settled__VersionRecord message = SETTLED__VERSION_RECORD__INIT;
    Settled__Source *sources = mem_alloc(record->source_count, sizeof *sources, err);
    int rc = -1;

    message.sources = mem_alloc(record->source_count, sizeof *message.sources, err);
    if (!sources || !message.sources)
        goto out;
    for (size_t i = 0; i < record->source_count; i++) {
        settled__source__init(&sources[i]);
        sources[i].path = (char *)record->sources[i].path;
        sources[i].rank = record->sources[i].rank;
        sources[i].skipped = record->sources[i].skipped;
        sources[i].n_skipped = record->sources[i].skipped_count;
        message.sources[i] = &sources[i];
    }
    message.n_sources = record->source_count;
    message.revision = REVISION;
    message.readiness = record->readiness;
    message.layout = binary_of(record->layout);
    message.job_ranks = record->job_ranks;
    message.allow_missing_tensors = record->allow_missing_tensors;
    message.fingerprint = record->fingerprint;
    message.description = binary_of(record->description);
    rc = append_message(&message, out, err);
out:
    free(message.sources);
    free(sources);
    return rc;
}

struct unpacking {
    struct arena *arena;
    struct error *err;
    bool starved;
};

static void *take_room(void *context, size_t size)
{
    struct unpacking *unpacking = context;
    void *room = arena_alloc(unpacking->arena, 1, size, unpacking->err);

    unpacking->starved |= !room;
    return room;
}

static void leave_room(void *context, void *room)
{
    (void)context;
    (void)room;
}

static int refuse_damaged(struct error *err)
{
    return error_set(err, ERROR_DAMAGED,
                     "the index's record of this version is damaged; restore it from a backup");
}

static int unpack(struct bytes encoded, struct arena *arena, Settled__VersionRecord **out,
                  struct error *err)
{
    struct unpacking unpacking = {arena, err, false};
    ProtobufCAllocator allocator = {take_room, leave_room, &unpacking};
    size_t size = encoded.size - CHECKSUM_SIZE;

    if (encoded.size < CHECKSUM_SIZE ||
        endian_load_u64le(encoded.data + size) != checksum_of(encoded.data, size))
        return refuse_damaged(err);
    *out = settled__version_record__unpack(&allocator, size, encoded.data);
    if (!*out)
        return unpacking.starved ? -1 : refuse_damaged(err);
    if ((*out)->revision > REVISION || (*out)->readiness >= VERSION_READINESS_COUNT)
        return error_set_code(err, CODE_NEWER_FORMAT,
                              "a newer ckptd committed this version; upgrade this server");
    return 0;
}

int version_record_decode(struct bytes encoded, struct arena *arena, struct version_record *out,
                          struct error *err)
{
    Settled__VersionRecord *message;
    struct version_source *sources;

    if (unpack(encoded, arena, &message, err) < 0)
        return -1;
    sources = arena_alloc(arena, message->n_sources, sizeof *sources, err);
    if (!sources)
        return -1;
    for (size_t i = 0; i < message->n_sources; i++) {
        const Settled__Source *from = message->sources[i];

        sources[i] =
            (struct version_source){from->path, from->rank, from->skipped, from->n_skipped};
    }
    *out = (struct version_record){
        .readiness = (enum version_readiness)message->readiness,
        .sources = sources,
        .source_count = message->n_sources,
        .layout = {message->layout.data, message->layout.len},
        .job_ranks = message->job_ranks,
        .allow_missing_tensors = message->allow_missing_tensors,
        .fingerprint = message->fingerprint,
        .description = {message->description.data, message->description.len},
    };
    return 0;
}

int version_record_describe(struct bytes encoded, json_t *manifest, struct error *err)
{
    struct arena arena = {0};
    Settled__VersionRecord *message;
    json_t *description = NULL;
    int rc = unpack(encoded, &arena, &message, err);

    if (rc == 0)
        rc = json_parse((struct bytes){message->description.data, message->description.len},
                        &description, err);
    if (rc == 0 && json_object_update(manifest, description) < 0)
        rc = error_no_memory(err);
    json_decref(description);
    arena_release(&arena);
    return rc;
}
