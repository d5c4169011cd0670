#include "checkpoint/upkeep/fsck.h"

#include <inttypes.h>
#include <stdarg.h>

#include "base/checked.h"
#include "base/json.h"
#include "base/table.h"
#include "checkpoint/catalog/version.h"
#include "checkpoint/model/contents.h"
#include "checkpoint/model/model.h"
#include "checkpoint/upkeep/damage.h"
#include "storage/index/documents.h"
#include "storage/relink.h"
#include "storage/soundness.h"

enum { PAGE = 256 };

struct fsck {
    struct store *store;
    FILE *report;
    uint64_t problems, versions, files;
    struct damage damage;
};

/* Text from a damaged store may hold anything, so control characters are kept off the terminal. */
static PRINTF_LIKE(2, 3) void report(struct fsck *fsck, const char *format, ...)
{
    char line[4 * ERROR_MESSAGE_SIZE];
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    for (const char *at = line; *at; at++)
        fputc((unsigned char)*at < ' ' || *at == 0x7f ? '?' : *at, fsck->report);
    fputc('\n', fsck->report);
    fsck->problems++;
}

/* Whether a failure is a finding, rather than a reason why checking cannot go on. */
static bool is_finding(const struct error *err)
{
    return err->kind != ERROR_NO_MEMORY && err->kind != ERROR_UNAVAILABLE;
}

static int check_index(struct fsck *fsck, struct arena *arena, struct error *err)
{
    const char **faults = NULL;
    size_t count = 0;

    if (index_find_faults(fsck->store->index, arena, &faults, &count, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        report(fsck, "index: %s", faults[i]);
    return 0;
}

static int check_references(const struct file_map *map, struct audit_blobs referenced,
                            struct error *err)
{
    struct table sizes = {0};
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < referenced.count; i++)
        rc = table_put(&sizes, &referenced.items[i].digest, DIGEST_SIZE, referenced.items[i].size,
                       err);
    for (size_t i = 0; rc == 0 && i < map->blob_count; i++) {
        const struct file_blob *blob = &map->blobs[i];
        char hex[DIGEST_HEX_SIZE];
        size_t size = 0;

        if (blob->held ||
            (table_get(&sizes, &blob->digest, DIGEST_SIZE, &size) && size == blob->size))
            continue;
        digest_to_hex(&blob->digest, hex);
        rc = error_set(err, ERROR_DAMAGED, "the index does not keep its blob %s", hex);
    }
    table_release(&sizes);
    return rc;
}

static int check_whole(const struct file_row *file, const struct file_record *record,
                       struct error *err)
{
    struct digest digest = file_record_digest(record);

    if (file->bytes != (int64_t)record->bytes || !digest_equal(&digest, &file->digest))
        return error_set(err, ERROR_DAMAGED, "its row and its record disagree");
    return 0;
}

static int check_file(struct fsck *fsck, const struct file_row *file, struct error *err)
{
    struct index *index = fsck->store->index;
    struct file_record *record = NULL;
    struct audit_blobs referenced;
    struct arena arena = {0};
    int rc = -1;

    fsck->files++;
    if (file_record_load(index, file->seq, &record, err) < 0)
        return err->kind == ERROR_NOT_FOUND && file->state != FILE_WHOLE ? 0 : -1;
    if (index_blobs_of_file(index, file->seq, &arena, &referenced, err) == 0 &&
        check_references(&record->map, referenced, err) == 0)
        rc = file->state == FILE_WHOLE ? check_whole(file, record, err) : 0;
    arena_release(&arena);
    file_record_free(record);
    return rc;
}

static int check_models(struct fsck *fsck, const struct version_row *row, struct error *err)
{
    const struct contents *contents = NULL;
    struct version *version = NULL;
    int rc = version_open(fsck->store, row->run, row->id, NULL, &version, err);

    if (rc == 0)
        rc = contents_open(version, &contents, err);
    for (size_t i = 0; rc == 0 && i < contents->record.model_count; i++) {
        const struct model_record *record = &contents->record.models[i];
        const struct model *model = NULL;

        if (record->readiness != MODEL_UNVERIFIED)
            rc = model_open(version, record->name, "source", &model, err);
        model_close(model);
    }
    contents_close(contents);
    version_close(version);
    return rc;
}

static int check_version(struct fsck *fsck, const struct version_row *row, struct error *err)
{
    struct arena arena = {0};
    struct file_row *files = NULL;
    size_t count = 0;
    int rc = index_files_list(fsck->store->index, row->seq, &arena, &files, &count, err);

    fsck->versions++;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        if (check_file(fsck, &files[i], err) == 0)
            continue;
        if (is_finding(err))
            report(fsck, "%s/%s: file %s: %s", row->run, row->name, files[i].path, err->message);
        else
            rc = -1;
    }
    if (rc == 0 && row->state == VERSION_COMMITTED)
        rc = check_models(fsck, row, err);
    arena_release(&arena);
    if (rc == 0 || !is_finding(err))
        return rc;
    report(fsck, "%s/%s: %s", row->run, row->name, err->message);
    return 0;
}

static int check_versions(struct fsck *fsck, struct arena *arena, struct error *err)
{
    int64_t after = 0;

    for (size_t count = PAGE; count == PAGE;) {
        struct version_row *rows = NULL;

        arena_reset(arena);
        if (index_versions_page(fsck->store->index, after, PAGE, arena, &rows, &count, err) < 0)
            return -1;
        for (size_t i = 0; i < count; i++) {
            if (check_version(fsck, &rows[i], err) < 0)
                return -1;
            after = rows[i].seq;
        }
    }
    return 0;
}

static int check_documents_of(struct fsck *fsck, enum document_kind kind, struct arena *arena,
                              struct error *err)
{
    struct index *index = fsck->store->index;
    struct document_rows rows = {0};
    struct buffer body = {0};
    int rc = index_documents_list(index, kind, "", INT32_MAX, arena, &rows, err);

    for (size_t i = 0; rc == 0 && i < rows.count; i++) {
        struct document_key key = rows.items[i].key;

        buffer_clear(&body);
        if (index_document_get(index, key, &body, err) == 0)
            continue;
        if (is_finding(err))
            report(fsck, "%s %s: %s", document_kind_name(kind), key.name, err->message);
        else
            rc = -1;
    }
    buffer_release(&body);
    return rc;
}

static int check_documents(struct fsck *fsck, struct arena *arena, struct error *err)
{
    if (check_documents_of(fsck, DOCUMENT_LAYOUT, arena, err) < 0)
        return -1;
    return check_documents_of(fsck, DOCUMENT_NAME_MAP, arena, err);
}

static void report_members(struct fsck *fsck, const json_t *entry, const char *key,
                           const char *what)
{
    const json_t *names = json_object_get(entry, key);

    for (size_t i = 0; i < json_array_size(names); i++)
        report(fsck, "%s/%s: damaged %s %s", json_string_value(json_object_get(entry, "run")),
               json_string_value(json_object_get(entry, "version")), what,
               json_string_value(json_array_get(names, i)));
}

static int check_blobs(struct fsck *fsck, struct arena *arena, struct error *err)
{
    json_t *versions = NULL;

    (void)arena;
    if (damage_check_all(fsck->store, &fsck->damage, NULL, err) < 0)
        return -1;
    for (size_t i = 0; i < fsck->damage.bad_count; i++)
        report(fsck, "%s", fsck->damage.bad[i].reason);
    if (damage_describe(fsck->store, &fsck->damage, &versions, err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(versions); i++) {
        report_members(fsck, json_array_get(versions, i), "files", "file");
        report_members(fsck, json_array_get(versions, i), "tensors", "tensor");
    }
    json_decref(versions);
    return 0;
}

static int check_soundness(struct fsck *fsck, struct arena *arena, struct error *err)
{
    (void)arena;
    return soundness_require(fsck->store->storage, err);
}

static int rebuild_index(struct fsck *fsck, struct arena *arena, struct error *err)
{
    uint64_t corrected = 0;
    int rc = soundness_rebuild(fsck->store->storage, &corrected, err);

    (void)arena;
    if (corrected > 0)
        fprintf(fsck->report, "corrected a flipped bit in %" PRIu64 " of the index's pages\n",
                corrected);
    return rc;
}

static int relink(struct fsck *fsck, struct arena *arena, struct error *err)
{
    uint64_t count = 0;
    int rc = relink_blobs(fsck->store->storage, &count, err);

    (void)arena;
    if (count > 0)
        fprintf(fsck->report, "found %" PRIu64 " blobs in objects that the index did not know\n",
                count);
    return rc;
}

/* A page that cannot be corrected is accepted only if nothing at all was found wrong. */
static int accept_index(struct fsck *fsck, struct arena *arena, struct error *err)
{
    bool verified = fsck->problems == 0;
    struct repair_outcome outcome;

    (void)arena;
    if (soundness_accept(fsck->store->storage, verified, &outcome, err) < 0)
        return -1;
    if (outcome.had_gone_back)
        fputs("accepted an index that had gone back in time; the next collection removes the "
              "blobs that it does not name\n",
              fsck->report);
    if (outcome.uncorrectable_pages > 0 && verified)
        fprintf(fsck->report,
                "accepted %" PRIu64 " of the index's pages that failed their checksums; look over "
                "the retention policies, which nothing else can verify\n",
                outcome.uncorrectable_pages);
    else if (outcome.uncorrectable_pages > 0)
        report(fsck,
               "index: %" PRIu64 " of its pages cannot be mended; export the versions that "
               "can be read, or restore a backup",
               outcome.uncorrectable_pages);
    return 0;
}

enum fsck_mode { FSCK_CHECK = 1, FSCK_REPAIR = 2, FSCK_BOTH = FSCK_CHECK | FSCK_REPAIR };

static int run_stages(struct store *store, enum fsck_mode mode, FILE *report_to, uint64_t *problems,
                      struct error *err)
{
    static const struct {
        const char *name;
        int (*run)(struct fsck *fsck, struct arena *arena, struct error *err);
        enum fsck_mode modes;
    } STAGES[] = {{"rebuilding the index", rebuild_index, FSCK_REPAIR},
                  {"looking for moved blobs", relink, FSCK_REPAIR},
                  {"index", check_index, FSCK_BOTH},
                  {"versions", check_versions, FSCK_BOTH},
                  {"layouts and name maps", check_documents, FSCK_BOTH},
                  {"blobs", check_blobs, FSCK_BOTH},
                  {"index", check_soundness, FSCK_CHECK},
                  {"index", accept_index, FSCK_REPAIR}};
    struct fsck fsck = {.store = store, .report = report_to};
    struct arena arena = {0};
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < COUNT_OF(STAGES); i++) {
        if (!(STAGES[i].modes & mode) || STAGES[i].run(&fsck, &arena, err) == 0)
            continue;
        if (is_finding(err))
            report(&fsck, "%s: %s", STAGES[i].name, err->message);
        else
            rc = -1;
    }
    if (rc == 0) {
        fprintf(report_to,
                "checked %" PRIu64 " versions, %" PRIu64 " files and %" PRIu64 " blobs of %" PRIu64
                " bytes: %" PRIu64 " problems\n",
                fsck.versions, fsck.files, fsck.damage.checked_blobs, fsck.damage.checked_bytes,
                fsck.problems);
        *problems = fsck.problems;
    }
    arena_release(&arena);
    damage_release(&fsck.damage);
    return rc;
}

int fsck_run(struct store *store, FILE *report_to, uint64_t *problems, struct error *err)
{
    return run_stages(store, FSCK_CHECK, report_to, problems, err);
}

int fsck_repair(struct store *store, FILE *report_to, uint64_t *problems, struct error *err)
{
    return run_stages(store, FSCK_REPAIR, report_to, problems, err);
}
