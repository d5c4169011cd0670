#include "checkpoint/upload/delta_base.h"

#include <inttypes.h>

#include "base/budget.h"
#include "base/checked.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/table.h"
#include "checkpoint/catalog/version.h"
#include "checkpoint/record/file_reader.h"

/* Finding bytes costs something however few they are. */
enum { SMALLEST_CLAIM = 64 };

struct base_file {
    const char *path;
    struct file_record *record;
};

struct delta_base {
    struct version *version;
    uint64_t allowance;
    struct file_reader reader;
    struct base_file chosen;
    /* Every file that was chosen, so that going back to one loads nothing. */
    struct base_file *files;
    size_t file_count, file_capacity, records_weight;
    struct table places;
    struct arena arena;
    struct budget_hold memory;
};

/* Recodes the failures that sending the whole file would mend. Others, such as a lack of memory,
 * stay as they are. */
static int blame_base(struct error *err)
{
    if (err->kind == ERROR_DAMAGED)
        log_message(LOG_WARN, "the base of an upload is damaged: %s", err->message);
    if (err->kind != ERROR_NOT_FOUND && err->kind != ERROR_CONFLICT && err->kind != ERROR_DAMAGED &&
        err->kind != ERROR_IO)
        return -1;
    error_recode(err, CODE_BAD_BASE);
    return error_wrap(err, "send the whole file, since its base cannot be used");
}

int delta_base_open(struct store *store, const char *run, const char *reference,
                    struct delta_base **out, struct error *err)
{
    struct delta_base *base = mem_alloc(1, sizeof *base, err);

    if (!base)
        return -1;
    base->memory.budget = store->budget;
    file_reader_init(&base->reader, store, (struct bytes){0});
    if (version_open(store, run, reference, NULL, &base->version, err) < 0 ||
        version_require_committed(base->version, err) < 0) {
        delta_base_close(base);
        return blame_base(err);
    }
    base->allowance = base->version->row.bytes;
    *out = base;
    return 0;
}

void delta_base_close(struct delta_base *base)
{
    if (!base)
        return;
    file_reader_release(&base->reader);
    for (size_t i = 0; i < base->file_count; i++)
        file_record_free(base->files[i].record);
    table_release(&base->places);
    arena_release(&base->arena);
    budget_hold_release(&base->memory);
    version_close(base->version);
    mem_free(base);
}

static int load_file(struct delta_base *base, const char *path, struct error *err)
{
    struct index *index = base->version->store->index;
    struct file_record *record;
    struct file_row row;

    if (arena_reserve(&base->arena, &base->files, &base->file_capacity, base->file_count + 1,
                      sizeof *base->files, err) < 0 ||
        version_find_file(base->version, path, &base->arena, &row, err) < 0 ||
        file_record_load(index, row.seq, &record, err) < 0)
        return -1;
    base->files[base->file_count++] = (struct base_file){row.path, record};
    if (record->map.encryption || record->kind == FILE_KIND_UNVERIFIED)
        return error_set(err, ERROR_CONFLICT, "'%.300s' is encrypted", row.path);
    base->records_weight += record->arena.bytes;
    if (budget_hold_raise(&base->memory, base->records_weight + base->arena.bytes, err) < 0)
        return -1;
    return table_put_text(&base->places, row.path, base->file_count - 1, err);
}

int delta_base_choose(struct delta_base *base, const char *path, struct error *err)
{
    size_t place;

    if (!table_get_text(&base->places, path, &place)) {
        if (load_file(base, path, err) < 0)
            return blame_base(err);
        place = base->file_count - 1;
    }
    base->chosen = base->files[place];
    return 0;
}

int delta_base_claim(struct delta_base *base, uint64_t offset, uint64_t size, struct error *err)
{
    const struct file_record *record = base->chosen.record;
    uint64_t charge = max_u64(size, SMALLEST_CLAIM);

    if (!record)
        return error_set(err, ERROR_BAD_FORMAT,
                         "the delta takes bytes from its base before it names a file there");
    if (offset > record->bytes || size > record->bytes - offset)
        return error_set_code(err, CODE_BAD_BASE,
                              "the delta takes %" PRIu64 " bytes at %" PRIu64
                              " from '%.300s', which has %" PRIu64 "; send the whole file",
                              size, offset, base->chosen.path, record->bytes);
    if (charge > base->allowance)
        return error_set_code(err, CODE_BAD_BASE,
                              "a delta may take no more than the %" PRIu64
                              " bytes that its base has; send the rest as literal bytes",
                              base->version->row.bytes);
    base->allowance -= charge;
    return 0;
}

int delta_base_read(struct delta_base *base, uint64_t offset, void *out, size_t size,
                    struct error *err)
{
    if (file_reader_original(&base->reader, base->chosen.record, offset, out, size, err) < 0)
        return blame_base(err);
    return 0;
}
