/* The digests of a file's parts, by which a client finds the bytes that it need not send. */
#include "base/json.h"
#include "checkpoint/names.h"
#include "checkpoint/plan/cached_record.h"
#include "checkpoint/report/report.h"

/* Naming fewer bytes than this would save nothing. */
enum { SMALLEST_PART = 64 };

static void add_part(json_t **parts, uint64_t offset, uint64_t size, const struct digest *digest,
                     const uint32_t *head_crc)
{
    char hex[DIGEST_HEX_SIZE];
    json_t *part;

    digest_to_hex(digest, hex);
    part = json_pack("{s:I, s:I, s:s}", "offset", (json_int_t)offset, "bytes", (json_int_t)size,
                     "sha256", hex);
    if (head_crc)
        json_put(&part, "head_crc32", json_integer(*head_crc));
    json_push(parts, part);
}

/* The blobs that lie in the file in one stretch. */
static void add_blobs(json_t **parts, const struct file_record *record)
{
    for (size_t i = 0; i < record->span_count && *parts; i++) {
        const struct file_span *span = &record->spans[i];
        uint64_t place = (span->target + FILE_BLOB_SIZE - 1) / FILE_BLOB_SIZE;

        for (; place < record->map.blob_count; place++) {
            const struct file_blob *blob = &record->map.blobs[place];
            uint64_t skipped = place * FILE_BLOB_SIZE - span->target;

            if (skipped + blob->size > span->size)
                break;
            if (blob->size >= SMALLEST_PART)
                add_part(parts, span->start + skipped, blob->size, &blob->digest,
                         record->has_head_crcs ? &blob->head_crc : NULL);
        }
    }
}

/* The pieces that share blobs. Both they and the spans are in file order. */
static void add_small_pieces(json_t **parts, const struct file_record *record)
{
    const struct file_span *span = record->spans, *end = span + record->span_count;

    for (size_t i = 0; i < record->piece_count && *parts; i++) {
        const struct piece *piece = &record->pieces[i];
        uint64_t size = piece->tensor.bytes;

        if (size < SMALLEST_PART || size >= FILE_SMALL_BELOW)
            continue;
        while (span < end &&
               (piece->location < span->target || piece->location >= span->target + span->size))
            span++;
        if (span < end && piece->location + size <= span->target + span->size)
            add_part(parts, span->start + (piece->location - span->target), size, &piece->digest,
                     NULL);
    }
}

static json_t *parts_json(const struct file_record *record)
{
    json_t *parts = json_array();

    if (record->map.encryption || record->kind == FILE_KIND_UNVERIFIED)
        return parts;
    add_blobs(&parts, record);
    if (!file_kind_is_pytorch(record->kind))
        add_small_pieces(&parts, record);
    return parts;
}

int report_file_digests(struct version *version, const char *path, json_t **out, struct error *err)
{
    struct cached_record *cached = NULL;
    char clean[LIMIT_PATH + 1];
    struct arena arena = {0};
    struct file_row row;
    json_t *body;
    int rc = -1;

    if (version_require_committed(version, err) == 0 && names_parse_path(path, clean, err) == 0 &&
        version_find_file(version, clean, &arena, &row, err) == 0 &&
        cached_record_open(version->store, &row, &cached, err) == 0) {
        body = json_pack("{s:s, s:s, s:I}", "id", version->row.id, "path", row.path, "bytes",
                         (json_int_t)row.bytes);
        json_put(&body, "parts", parts_json(cached->record));
        rc = json_take(body, out, err);
    }
    cached_record_close(cached);
    arena_release(&arena);
    return rc;
}
