/* The zip that torch.save writes, or several of them end to end, in one pass.
 *
 * Its local headers give no sizes. The pickle ends at its STOP and gives the size of each storage,
 * and the other entries are short texts that end at their descriptor. PyTorch itself goes by the
 * directory, so that must agree with every entry that has passed. */
#include <inttypes.h>
#include <stdio.h>

#include "base/endian.h"
#include "base/mem.h"
#include "formats/input.h"
#include "formats/mindspore/crc.h"
#include "formats/pytorch/stream.h"
#include "formats/pytorch/zip.h"

enum { NOTE_MAX = 4096, SPARE_ENTRIES = 64 };

#define SAVE_AGAIN "load it with PyTorch and save it again with torch.save"

enum zip_state { IN_RECORD, IN_PICKLE, IN_STORAGE, IN_NOTE, IN_DESCRIPTOR };

/* An entry that has passed. */
struct passed_entry {
    uint64_t offset, size;
    bool listed; /* In the directory. */
};

/* What is known of the archive in progress. */
struct archive {
    uint64_t start; /* In the file. */
    struct bytes folder;
    bool has_object;
    struct table by_name;
    struct passed_entry *entries;
    size_t count, capacity, listed;
};

struct zip_parser {
    struct torch_stream stream;
    enum zip_state state;
    struct buffer field; /* The record, note or descriptor in progress. */
    struct arena arena;  /* For the archive. */
    struct archive archive;
    size_t archives_passed;
    /* The entry in progress. */
    struct zip_entry entry;
    struct bytes inner_name; /* Without the folder. */
    uint64_t body_start, body_size;
    uint32_t crc;
    struct parser_summary sums; /* Only the verdict on the CRCs. */
};

#define refuse_entry(zip, why, err)                                                                \
    error_set(err, ERROR_BAD_FORMAT, "its entry '%.200s' " why,                                    \
              (const char *)(zip)->entry.name.data)

static struct bytes field_bytes(const struct zip_parser *zip)
{
    return (struct bytes){zip->field.data, zip->field.size};
}

static bool take_prefix(struct bytes *text, struct bytes prefix)
{
    if (text->size < prefix.size || memcmp(text->data, prefix.data, prefix.size) != 0)
        return false;
    input_take(text, prefix.size);
    return true;
}

/* torch.save can be told to write every CRC as 0. */
static int end_entry(struct zip_parser *zip, struct error *err)
{
    if (zip->entry.size != zip->body_size)
        return refuse_entry(zip, "does not have the size that its pickle gives it", err);
    if (zip->entry.crc != 0 && zip->sums.crc != CRC_MISMATCH)
        parser_compare_crc(&zip->sums, zip->entry.crc, zip->crc);
    zip->archive.entries[zip->archive.count - 1].size = zip->body_size;
    zip->state = IN_RECORD;
    buffer_clear(&zip->field);
    return 0;
}

/* The field may already hold the start of the descriptor. */
static int end_body(struct zip_parser *zip, struct error *err)
{
    zip->body_size = zip->stream.position - zip->field.size - zip->body_start;
    zip->state = IN_DESCRIPTOR;
    return zip->entry.has_descriptor ? 0 : end_entry(zip, err);
}

static int take_descriptor(struct zip_parser *zip, struct bytes *input, struct error *err)
{
    size_t size = zip_descriptor_size(&zip->entry);

    if (torch_stream_fill(&zip->stream, input, &zip->field, size, err) < 0)
        return -1;
    if (zip->field.size < size)
        return 0;
    if (!zip_read_descriptor(zip->field.data, &zip->entry))
        return refuse_entry(zip, "does not end where its pickle says", err);
    return end_entry(zip, err);
}

/* The field holds the note's `size` bytes, and perhaps the signature of its descriptor. */
static int end_note(struct zip_parser *zip, size_t size, struct error *err)
{
    struct bytes text = {zip->field.data, size};

    if (input_is(zip->inner_name, "byteorder") && !input_is(text, "little"))
        return error_set(err, ERROR_BAD_FORMAT, TORCH_BIG_ENDIAN);
    zip->crc = crc_add(0, text.data, size);
    memmove(zip->field.data, zip->field.data + size, zip->field.size - size);
    zip->field.size -= size;
    return end_body(zip, err);
}

static int take_note(struct zip_parser *zip, struct bytes *input, struct error *err)
{
    struct buffer *field = &zip->field;
    bool sized = !zip->entry.has_descriptor;

    if (torch_stream_fill(&zip->stream, input, field, sized ? zip->entry.size : field->size + 1,
                          err) < 0)
        return -1;
    if (sized)
        return field->size == zip->entry.size ? end_note(zip, field->size, err) : 0;
    if (field->size >= ZIP_SIGNATURE_SIZE &&
        endian_load_u32le(field->data + field->size - ZIP_SIGNATURE_SIZE) == ZIP_DESCRIPTOR)
        return end_note(zip, field->size - ZIP_SIGNATURE_SIZE, err);
    return field->size > NOTE_MAX ? refuse_entry(zip, "is none of torch.save's", err) : 0;
}

static int take_pickle(struct zip_parser *zip, struct bytes *input, struct error *err)
{
    const uint8_t *start = input->data;
    struct pickle pickle;
    char name[24];

    if (torch_stream_take_pickle(&zip->stream, input, &pickle, err) < 0)
        return -1;
    zip->crc = crc_add(zip->crc, start, (size_t)(input->data - start));
    if (!pickle.root)
        return 0;
    snprintf(name, sizeof name, "%" PRIu64, zip->archive.start);
    if (torch_stream_open_object(&zip->stream, &pickle, zip->archives_passed ? name : NULL, err) <
        0)
        return -1;
    zip->archive.has_object = true;
    return end_body(zip, err);
}

static int take_storage(struct zip_parser *zip, struct bytes *input, struct error *err)
{
    const uint8_t *start = input->data;

    if (torch_stream_take_storage(&zip->stream, input, err) < 0)
        return -1;
    zip->crc = crc_add(zip->crc, start, (size_t)(input->data - start));
    return torch_stream_in_storage(&zip->stream) ? 0 : end_body(zip, err);
}

static int begin_storage(struct zip_parser *zip, struct bytes key, struct error *err)
{
    const struct torch_storage *storage = torch_stream_find(&zip->stream, key);

    if (!zip->archive.has_object)
        return refuse_entry(zip, "comes before the pickle; " SAVE_AGAIN, err);
    if (!storage)
        return refuse_entry(zip, "is no storage of its pickle", err);
    zip->state = IN_STORAGE;
    if (torch_stream_begin_storage(&zip->stream, storage, err) < 0)
        return -1;
    return torch_stream_in_storage(&zip->stream) ? 0 : end_body(zip, err);
}

/* Gives the entry a name that outlasts its header. */
static int note_entry(struct zip_parser *zip, uint64_t offset, struct error *err)
{
    struct archive *archive = &zip->archive;
    struct bytes *name = &zip->entry.name;

    if (!(name->data = arena_copy(&zip->arena, name->data, name->size, err)))
        return -1;
    if (table_get(&archive->by_name, name->data, name->size, NULL))
        return refuse_entry(zip, "is there twice", err);
    if (archive->count > zip->stream.found.storage_count + SPARE_ENTRIES)
        return refuse_entry(zip, "is none of torch.save's", err);
    if (arena_reserve(&zip->arena, &archive->entries, &archive->capacity, archive->count + 1,
                      sizeof *archive->entries, err) < 0 ||
        table_put(&archive->by_name, name->data, name->size, archive->count, err) < 0)
        return -1;
    if (archive->count == 0) {
        const uint8_t *slash = memchr(name->data, '/', name->size);

        archive->folder = (struct bytes){name->data, slash ? (size_t)(slash - name->data) + 1 : 0};
    }
    archive->entries[archive->count++] = (struct passed_entry){.offset = offset - archive->start};
    return 0;
}

static int begin_entry(struct zip_parser *zip, struct error *err)
{
    static const struct bytes data = {(const uint8_t *)"data/", 5};
    struct bytes key;

    zip->entry = zip_read_entry(field_bytes(zip));
    if (note_entry(zip, zip->stream.position - zip->field.size, err) < 0)
        return -1;
    zip->inner_name = zip->entry.name;
    zip->body_start = zip->stream.position;
    zip->crc = 0;
    buffer_clear(&zip->field);
    if (!take_prefix(&zip->inner_name, zip->archive.folder) || zip->archive.listed > 0)
        return refuse_entry(zip, "lies apart from the others", err);
    if (input_is(zip->inner_name, "constants.pkl"))
        return error_set(err, ERROR_BAD_FORMAT,
                         "it is TorchScript; save the module's state_dict()");
    if (!zip->entry.is_plain)
        return refuse_entry(zip, "is compressed or encrypted; " SAVE_AGAIN, err);
    key = zip->inner_name;
    if (take_prefix(&key, data) && key.size > 0)
        return begin_storage(zip, key, err);
    zip->state = input_is(zip->inner_name, "data.pkl") ? IN_PICKLE : IN_NOTE;
    if (zip->state == IN_NOTE && !zip->entry.has_descriptor && zip->entry.size > NOTE_MAX)
        return refuse_entry(zip, "is none of torch.save's", err);
    return 0;
}

static int list_entry(struct zip_parser *zip, struct error *err)
{
    struct zip_entry entry = zip_read_entry(field_bytes(zip));
    struct passed_entry *passed = NULL;
    size_t place;

    if (table_get(&zip->archive.by_name, entry.name.data, entry.name.size, &place))
        passed = &zip->archive.entries[place];
    if (!passed || passed->listed || !entry.is_plain || passed->offset != entry.offset ||
        passed->size != entry.size)
        return error_set(err, ERROR_BAD_FORMAT, "its directory disagrees with the entry '%.*s'",
                         (int)min_u64(entry.name.size, 200), (const char *)entry.name.data);
    passed->listed = true;
    zip->archive.listed++;
    return 0;
}

static int end_archive(struct zip_parser *zip, struct error *err)
{
    struct torch_summary *summary = &zip->stream.summary;

    if (!zip->archive.has_object)
        return error_set(err, ERROR_BAD_FORMAT, "it has no data.pkl");
    if (zip->archive.listed < zip->archive.count)
        return error_set(err, ERROR_BAD_FORMAT, "its directory leaves out some of its entries");
    if (torch_stream_check_storages(&zip->stream, err) < 0)
        return -1;
    /* In a run, an archive whose tensors cannot be served merely gives none. */
    if (++zip->archives_passed == 2) {
        summary->is_run = true;
        summary->unread[0] = '\0';
    }
    torch_stream_forget(&zip->stream);
    table_release(&zip->archive.by_name);
    arena_reset(&zip->arena);
    zip->archive = (struct archive){.start = zip->stream.position};
    return 0;
}

static int take_record(struct zip_parser *zip, struct bytes *input, struct error *err)
{
    uint32_t signature;
    size_t size;
    int rc = 0;

    if (torch_stream_fill(&zip->stream, input, &zip->field, zip_record_size(field_bytes(zip)),
                          err) < 0)
        return -1;
    size = zip_record_size(field_bytes(zip));
    if (size == 0)
        return error_set(err, ERROR_BAD_FORMAT,
                         "it is damaged: byte %" PRIu64 " begins no zip record",
                         zip->stream.position - zip->field.size);
    if (zip->field.size < size)
        return 0;
    signature = endian_load_u32le(zip->field.data);
    if (signature == ZIP_LOCAL)
        return begin_entry(zip, err);
    if (signature == ZIP_CENTRAL)
        rc = list_entry(zip, err);
    else if (signature == ZIP_END)
        rc = end_archive(zip, err);
    buffer_clear(&zip->field);
    return rc;
}

static int step(struct torch_stream *stream, struct bytes *input, struct error *err)
{
    static int (*const takers[])(struct zip_parser *, struct bytes *, struct error *) = {
        [IN_RECORD] = take_record, [IN_PICKLE] = take_pickle,         [IN_STORAGE] = take_storage,
        [IN_NOTE] = take_note,     [IN_DESCRIPTOR] = take_descriptor,
    };
    struct zip_parser *zip = (struct zip_parser *)stream;

    return takers[zip->state](zip, input, err);
}

static int zip_push(struct parser *parser, struct bytes input, struct error *err)
{
    return torch_stream_push((struct torch_stream *)parser, step, input, err);
}

static int zip_finish(struct parser *parser, struct parser_summary *out, struct error *err)
{
    struct zip_parser *zip = (struct zip_parser *)parser;
    bool is_whole = zip->archives_passed > 0 && zip->archive.start == zip->stream.position;

    *out = zip->sums;
    return torch_stream_finish(&zip->stream, is_whole, out, err);
}

static size_t zip_weight(const struct parser *parser)
{
    return torch_stream_weight(parser) + 2 * ((const struct zip_parser *)parser)->arena.bytes;
}

static void zip_free(struct parser *parser)
{
    struct zip_parser *zip = (struct zip_parser *)parser;

    torch_stream_release(&zip->stream);
    buffer_release(&zip->field);
    table_release(&zip->archive.by_name);
    arena_release(&zip->arena);
    mem_free(zip);
}

struct parser *torch_zip_parser_new(struct error *err)
{
    static const struct parser_kind kind = {zip_push, zip_finish, zip_free, zip_weight};
    struct zip_parser *zip = mem_alloc(1, sizeof *zip, err);

    if (!zip)
        return NULL;
    zip->stream.parser.kind = &kind;
    return &zip->stream.parser;
}
