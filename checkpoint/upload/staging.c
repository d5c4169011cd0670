#include "checkpoint/upload/staging.h"

#include <string.h>

#include "base/mem.h"
#include "checkpoint/catalog/cleanup_queue.h"
#include "checkpoint/commit/commit.h"
#include "checkpoint/survey/paths.h"
#include "checkpoint/upload/file_parser.h"
#include "checkpoint/upload/members.h"
#include "storage/index/commits.h"

/* A batch is one transaction, during which other writers wait. */
enum { BATCH_FILES = 512, BATCH_MEMORY = 8 << 20 };

/* A file that has ended and has no row yet. It has a builder, or for a hard link a record. */
struct waiting_file {
    struct upload_member *member;
    struct record_builder *builder;
    struct file_record *record;
    struct buffer encoded;
};

struct staging {
    struct store *store;
    const struct upload_request *request;
    struct upload_rows rows;
    struct blob_writer *writer;
    struct blob_writer *dry_writer; /* In a dry run, for the files that commit does not read. */
    int64_t repeats;                /* See struct file_target. */
    struct members members;
    struct upload_member *current;
    struct file_parser *file_parser;
    struct waiting_file waiting[BATCH_FILES];
    size_t waiting_count, waiting_memory;
    struct budget_hold memory; /* For the members and the waiting files. */
};

/* The version that these files would be compared with: the committed one, unless they may replace
 * it or wait to, and else the open attempt. */
static int find_repeated(struct staging *staging, const struct upload_target *target,
                         struct error *err)
{
    struct name_status status;
    bool may_replace;

    if (index_commit_status(staging->store->index, target->run, target->name, target->attempt, NULL,
                            &status, err) < 0)
        return -1;
    may_replace = staging->request->commit->replace ||
                  (*target->attempt && strcmp(target->attempt, status.committed.attempt) != 0);
    staging->repeats =
        status.committed.seq && !may_replace ? status.committed.seq : status.open.seq;
    return 0;
}

int staging_open(struct store *store, const struct upload_request *request, struct staging **out,
                 struct error *err)
{
    struct staging *staging = mem_alloc(1, sizeof *staging, err);
    struct upload_target target = {
        .run = request->run,
        .name = request->version,
        .attempt = request->attempt ? request->attempt : "",
        .owner = storage_owner(store->storage),
    };

    if (!staging)
        return -1;
    staging->store = store;
    staging->memory.budget = store->budget;
    staging->request = request;
    if (find_repeated(staging, &target, err) < 0 ||
        index_upload_stage(store->index, &target, &staging->rows, err) < 0 ||
        blob_writer_open(store->storage, staging->rows.file, &staging->writer, err) < 0 ||
        (request->dry_run && blob_writer_open(store->storage, 0, &staging->dry_writer, err) < 0)) {
        staging_close(staging);
        return -1;
    }
    *out = staging;
    return 0;
}

static void clear_waiting(struct staging *staging)
{
    for (size_t i = 0; i < staging->waiting_count; i++) {
        record_builder_free(staging->waiting[i].builder);
        file_record_free(staging->waiting[i].record);
        buffer_release(&staging->waiting[i].encoded);
    }
    staging->waiting_count = staging->waiting_memory = 0;
}

void staging_close(struct staging *staging)
{
    if (!staging)
        return;
    file_parser_free(staging->file_parser);
    clear_waiting(staging);
    blob_writer_close(staging->dry_writer);
    blob_writer_close(staging->writer);
    cleanup_queue_abandon(staging->store, &staging->rows, false);
    members_release(&staging->members);
    budget_hold_release(&staging->memory);
    free(staging);
}

static int list_blobs(const struct file_map *map, struct arena *arena, struct upload_entry *entry,
                      struct error *err)
{
    struct digest *blobs = arena_alloc(arena, map->blob_count, sizeof *blobs, err);

    if (!blobs)
        return -1;
    for (size_t i = 0; i < map->blob_count; i++)
        blobs[i] = map->blobs[i].digest;
    entry->blobs = blobs;
    entry->blob_count = map->blob_count;
    return 0;
}

/* Appends the file's entry, unless its path came before. */
static int add_entry(struct staging *staging, struct waiting_file *file, struct arena *arena,
                     struct upload_entry *entries, size_t *count, struct error *err)
{
    struct upload_entry *entry = &entries[*count];
    struct upload_member *member = file->member;

    if ((file->builder && record_builder_take(file->builder, &file->record, err) < 0) ||
        file_parser_entry(staging->request, member->path, file->record, &file->encoded, entry,
                          err) < 0)
        return -1;
    if (member->has_row) {
        if (digest_equal(&member->digest, &entry->digest))
            return 0;
        return error_set_code(err, CODE_REPEATED_PATH,
                              "the tar holds '%.300s' twice with different bytes, as tar -r and -u "
                              "leave it; pack the folder afresh",
                              member->path);
    }
    member->has_row = true;
    member->digest = entry->digest;
    ++*count;
    return member->stored ? list_blobs(&file->record->map, arena, entry, err) : 0;
}

static int write_batch(struct staging *staging, bool last, struct error *err)
{
    struct arena arena = {0};
    struct upload_entry *entries;
    size_t count = 0;
    int rc = -1;

    if (!(entries = arena_alloc(&arena, staging->waiting_count, sizeof *entries, err)) ||
        blob_writer_flush(staging->writer, err) < 0 ||
        (staging->dry_writer && blob_writer_flush(staging->dry_writer, err) < 0))
        goto out;
    for (size_t i = 0; i < staging->waiting_count; i++) {
        if (add_entry(staging, &staging->waiting[i], &arena, entries, &count, err) < 0)
            goto out;
    }
    rc = index_upload_add(staging->store->index, &staging->rows, entries, count, last, err);
out:
    clear_waiting(staging);
    arena_release(&arena);
    return rc;
}

/* Takes over the file's builder or record. */
static int add_waiting(struct staging *staging, struct waiting_file file, struct error *err)
{
    staging->waiting[staging->waiting_count++] = file;
    staging->waiting_memory +=
        file.builder ? record_builder_weight(file.builder) : file.record->arena.bytes;
    if ((staging->waiting_count == BATCH_FILES || staging->waiting_memory >= BATCH_MEMORY) &&
        write_batch(staging, false, err) < 0)
        return -1;
    return budget_hold_raise(&staging->memory,
                             staging->members.arena.bytes + staging->waiting_memory, err);
}

static int begin_member(struct staging *staging, struct upload_member *member, struct error *err)
{
    struct file_target target = {
        .path = member->path,
        .weights_writer = staging->dry_writer ? staging->dry_writer : staging->writer,
        .writer = staging->writer,
        .repeats = staging->repeats,
    };

    staging->current = member;
    return file_parser_new(staging->store, staging->request, target, &staging->file_parser, err);
}

int staging_begin_file(struct staging *staging, const char *path, struct error *err)
{
    struct upload_member *member;

    if (members_add(&staging->members, path, &member, err) < 0)
        return -1;
    return begin_member(staging, member, err);
}

int staging_feed(struct staging *staging, struct bytes input, struct error *err)
{
    return file_parser_feed(staging->file_parser, input, err);
}

int staging_end_file(struct staging *staging, struct error *err)
{
    struct waiting_file file = {.member = staging->current};

    if (file_parser_end(staging->file_parser, &file.builder, err) < 0)
        return -1;
    file.member->stored = file_parser_writer(staging->file_parser) == staging->writer;
    file_parser_free(staging->file_parser);
    staging->file_parser = NULL;
    return add_waiting(staging, file, err);
}

static int load_record(struct staging *staging, const struct upload_member *member,
                       struct file_record **out, struct error *err)
{
    struct index *index = staging->store->index;
    struct arena arena = {0};
    struct file_row row;
    int rc = member->has_row ? 0 : write_batch(staging, false, err);

    if (rc == 0)
        rc = index_file_find(index, staging->rows.staged, member->path, &arena, &row, err);
    if (rc == 0)
        rc = file_record_load(index, row.seq, out, err);
    arena_release(&arena);
    return rc;
}

/* Makes the record that of a plain file: it keeps the bytes, and forgets the tensors. */
static void forget_content(struct file_record *record)
{
    record->kind = FILE_KIND_OTHER;
    record->map.encryption = NULL;
    record->piece_count = record->metadata_count = record->warning_count = 0;
}

/* A link's own name decides whether it is read, as in a Hugging Face cache, where the weights are
 * first met under the name of their hash. Bytes are read again at most once for each file. */
int staging_link(struct staging *staging, const char *path, const char *target, struct error *err)
{
    struct upload_member *source = members_find(&staging->members, target);
    struct waiting_file file = {0};
    bool as_weights;
    int rc;

    if (!source)
        return error_set(err, ERROR_BAD_FORMAT,
                         "'%.300s' is a hard link to '%.300s', which the tar does not hold before "
                         "it; pack the folder with tar --hard-dereference",
                         path, target);
    if (members_add(&staging->members, path, &file.member, err) < 0)
        return -1;
    as_weights = path_promises_weights(file.member->path);
    if (as_weights && source->as_weights)
        source = source->as_weights;
    if (load_record(staging, source, &file.record, err) < 0)
        return -1;
    if (as_weights && !path_promises_weights(source->path)) {
        source->as_weights = file.member;
        rc = begin_member(staging, file.member, err);
        if (rc == 0)
            rc = file_parser_replay(staging->file_parser, staging->store, file.record,
                                    file.record->bytes, (struct replay_observer){0}, err);
        file_record_free(file.record);
        return rc < 0 ? -1 : staging_end_file(staging, err);
    }
    file.member->stored = source->stored;
    if (!as_weights && path_promises_weights(source->path) &&
        !file_kind_is_pytorch(file.record->kind)) {
        file.member->as_weights = source;
        forget_content(file.record);
    }
    return add_waiting(staging, file, err);
}

int staging_finish(struct staging *staging, int64_t *version, struct error *err)
{
    if (staging->members.count == 0)
        return error_set(err, ERROR_BAD_FORMAT,
                         "the tar holds no file; check the folder that it was packed from");
    if (write_batch(staging, true, err) < 0)
        return -1;
    *version = staging->rows.staged;
    return 0;
}
