/* The records that the index keeps of a file and of a version. Each ends in a checksum, which is
 * repaired here so that mutations reach the decoders. */
#include "base/endian.h"
#include "checkpoint/catalog/version_record.h"
#include "checkpoint/record/record_rules.h"
#include "tests/fuzz/fuzz.h"

static void check_piece(const struct file_record *record, const struct piece *piece)
{
    size_t first, end;

    if (piece->value)
        (void)checksum_of(piece->value, piece->tensor.bytes);
    if (piece->tensor.bytes == 0)
        return;
    file_map_blob_range(&record->map, piece->location, piece->tensor.bytes, &first, &end);
    assert(first <= record->map.blob_count && end <= record->map.blob_count);
}

static void try_file_record(struct bytes encoded)
{
    struct file_record *record = NULL, *again = NULL;
    struct buffer form = {0};
    struct error err = {0};

    if (!fuzz_accepted(file_record_decode(encoded, &record, &err), &err))
        return;
    for (size_t i = 0; i < record->piece_count; i++)
        check_piece(record, &record->pieces[i]);
    fuzz_require(file_record_encode(record, &form, &err), &err);
    fuzz_require(file_record_decode(bytes_in(&form), &again, &err), &err);

    struct digest before = file_record_digest(record), after = file_record_digest(again);

    assert(digest_equal(&before, &after) && again->piece_count == record->piece_count);
    file_record_free(record);
    file_record_free(again);
    buffer_release(&form);
}

static void try_version_record(struct bytes encoded)
{
    struct version_record record;
    struct arena arena = {0};
    struct buffer form = {0};
    struct error err = {0};

    if (fuzz_accepted(version_record_decode(encoded, &arena, &record, &err), &err) &&
        record.surveyed) {
        fuzz_require(version_record_encode(&record, &form, &err), &err);
        fuzz_require(version_record_decode(bytes_in(&form), &arena, &record, &err), &err);
    }
    arena_release(&arena);
    buffer_release(&form);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer repaired = {0};
    struct error err;

    fuzz_require(buffer_append(&repaired, data, size, &err), &err);
    if (size >= RECORD_CHECKSUM_SIZE) {
        size_t summed = size - RECORD_CHECKSUM_SIZE;

        endian_store_u64le(repaired.data + summed, checksum_of(data, summed));
    }
    try_file_record(bytes_in(&repaired));
    try_version_record(bytes_in(&repaired));
    buffer_release(&repaired);
    return 0;
}
