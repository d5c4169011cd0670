#include "tests/faults/workload.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/endian.h"
#include "checkpoint/catalog/deletion.h"
#include "checkpoint/catalog/version.h"
#include "checkpoint/commit/commit.h"
#include "checkpoint/record/file_reader.h"
#include "checkpoint/upkeep/collect.h"
#include "checkpoint/upkeep/compression.h"
#include "checkpoint/upkeep/fsck.h"
#include "checkpoint/upload/upload.h"
#include "storage/index/files.h"
#include "storage/storage.h"
#include "tests/unit/storage/scratch.h"

#define RUN "run"
#define FILE_NAME "model.safetensors"

/* Three tensors that become objects, one that lives in the index, and one that is packed. */
static const char HEADER[] =
    "{\"shared\":{\"dtype\":\"U8\",\"shape\":[66000],\"data_offsets\":[0,66000]},"
    "\"master\":{\"dtype\":\"F32\",\"shape\":[33000],\"data_offsets\":[66000,198000]},"
    "\"copy\":{\"dtype\":\"BF16\",\"shape\":[33000],\"data_offsets\":[198000,264000]},"
    "\"small\":{\"dtype\":\"U8\",\"shape\":[5000],\"data_offsets\":[264000,269000]},"
    "\"tiny\":{\"dtype\":\"U8\",\"shape\":[8],\"data_offsets\":[269000,269008]}}";

enum {
    DATA_AT = 8 + sizeof HEADER - 1,
    SHARED_SIZE = 66000,
    ELEMENTS = 33000,
    MASTER_AT = DATA_AT + SHARED_SIZE,
    COPY_AT = MASTER_AT + 4 * ELEMENTS,
    FILE_SIZE = DATA_AT + 269008,
};

/* The caller frees it. */
static uint8_t *file_of(const char *version)
{
    uint8_t *file = seeded_bytes((uint8_t)version[0], FILE_SIZE);
    uint8_t *shared = seeded_bytes(0, SHARED_SIZE);

    endian_store_u64le(file, sizeof HEADER - 1);
    memcpy(file + 8, HEADER, sizeof HEADER - 1);
    memcpy(file + DATA_AT, shared, SHARED_SIZE);
    for (size_t i = 0; i < ELEMENTS; i++) {
        uint8_t *master = file + MASTER_AT + 4 * i;

        /* The versions differ in each element's lowest byte, and in a few of the copy's. */
        master[1] = shared[2 * i] & 0x7f;
        master[2] = i % 100 ? shared[2 * i + 1] : master[2];
        master[3] = 0x3c;
        memcpy(file + COPY_AT + 2 * i, master + 2, 2);
    }
    free(shared);
    return file;
}

int workload_open(const char *folder, bool read_only, struct store **out, struct error *err)
{
    return store_open(&(struct store_options){.data_dir = folder, .read_only = read_only}, out,
                      err);
}

static int upload(struct store *store, const char *version, const char *path, struct error *err)
{
    struct commit_options commit = {0};
    struct upload_request request = {.run = RUN,
                                     .version = version,
                                     .path = path,
                                     .length = FILE_SIZE,
                                     .commit = path ? NULL : &commit};
    struct upload_result result = {0};
    struct upload *sending = NULL;
    uint8_t *file = file_of(version);
    int rc = -1;

    if (upload_begin(store, &request, &sending, &result, err) == 0 &&
        upload_feed(sending, file, FILE_SIZE, err) == 0)
        rc = upload_finish(sending, &result, err);
    upload_close(sending);
    json_decref(result.body);
    free(file);
    return rc;
}

static int commit(struct store *store, const char *version, struct error *err)
{
    struct commit_result result = {0};
    int rc = commit_open(store, RUN, version, &(struct commit_options){0}, &result, err);

    commit_result_release(&result);
    return rc;
}

/* An earlier try that reported a failure may still have deleted it. */
static int delete_version(struct store *store, const char *version, struct error *err)
{
    uint64_t unused;

    if (deletion_run(store, &(struct deletion){.run = RUN, .version = version}, &unused, err) == 0)
        return 0;
    return err->kind == ERROR_NOT_FOUND ? 0 : -1;
}

static int run_step(struct store *store, enum step step, struct error *err)
{
    uint64_t freed_bytes;

    switch (step) {
    case STEP_UPLOAD_OLD:
        return upload(store, "old", NULL, err);
    case STEP_UPLOAD_FILE:
        return upload(store, "new", FILE_NAME, err);
    case STEP_COMMIT_NEW:
        return commit(store, "new", err);
    case STEP_UPLOAD_TOP:
        return upload(store, "top", NULL, err);
    case STEP_COMPRESS:
    case STEP_DROP_BASE:
        return compression_run(store, &freed_bytes, err);
    case STEP_DELETE_OLD:
        return delete_version(store, "old", err);
    default:
        return collect_run(store, false, &freed_bytes, err);
    }
}

int workload_run(struct store *store, struct progress *progress, enum step end, struct error *err)
{
    for (; progress->done < end; progress->done++) {
        if (run_step(store, progress->done, err) < 0)
            return -1;
    }
    return 0;
}

enum presence { ABSENT, HAS_FILE, COMMITTED };

static int compare_file(struct store *store, const struct version_row *row, enum presence *out,
                        struct error *err)
{
    uint8_t *wanted = file_of(row->name);
    struct arena arena = {0};
    struct buffer got = {0};
    struct file_row file;
    int rc = index_file_find(store->index, row->seq, FILE_NAME, &arena, &file, err);

    if (rc < 0 && err->kind == ERROR_NOT_FOUND && row->state != VERSION_COMMITTED) {
        rc = 0;
    } else if (rc == 0) {
        *out = row->state == VERSION_COMMITTED ? COMMITTED : HAS_FILE;
        rc = file_read_whole(store, file.seq, FILE_SIZE, &got, err);
        if (rc == 0 && (got.size != FILE_SIZE || memcmp(got.data, wanted, FILE_SIZE) != 0))
            rc = error_set(err, ERROR_DAMAGED, "it has the wrong bytes");
    }
    buffer_release(&got);
    arena_release(&arena);
    free(wanted);
    return rc;
}

static int expect(struct store *store, const char *name, enum presence now, enum presence next,
                  struct error *err)
{
    struct version *version = NULL;
    enum presence presence = ABSENT;
    int rc = version_open(store, RUN, name, NULL, &version, err);

    if (rc == 0)
        rc = compare_file(store, &version->row, &presence, err);
    else if (err->kind == ERROR_NOT_FOUND)
        rc = 0;
    version_close(version);
    if (rc == 0 && presence < now && presence < next)
        rc = error_set(err, ERROR_DAMAGED, "what was acknowledged is lost");
    if (rc == 0 && presence > now && presence > next)
        rc = error_set(err, ERROR_DAMAGED, "it is there and must not be");
    return rc < 0 ? error_wrap(err, "version %s", name) : 0;
}

static int expect_clean_fsck(struct store *store, struct error *err)
{
    char text[ERROR_MESSAGE_SIZE] = "";
    FILE *report = fmemopen(text, sizeof text - 1, "w");
    uint64_t problems = 0;
    int rc;

    if (!report)
        return error_no_memory(err);
    rc = fsck_run(store, report, &problems, err);
    fclose(report);
    return problems > 0 ? error_set(err, ERROR_DAMAGED, "fsck: %s", text) : rc;
}

struct presences {
    enum presence old, new, top;
};

static struct presences presences_after(enum step done)
{
    struct presences presences = {ABSENT, ABSENT, ABSENT};

    if (done > STEP_UPLOAD_OLD && done <= STEP_DELETE_OLD)
        presences.old = COMMITTED;
    if (done > STEP_UPLOAD_FILE)
        presences.new = done > STEP_COMMIT_NEW ? COMMITTED : HAS_FILE;
    if (done > STEP_UPLOAD_TOP)
        presences.top = COMMITTED;
    return presences;
}

int workload_verify(struct store *store, struct progress progress, struct error *err)
{
    /* A step that was acknowledged has taken effect, and the next one may have. */
    struct presences now = presences_after(progress.done),
                     next = presences_after(progress.done + 1);

    if (expect(store, "old", now.old, next.old, err) < 0 ||
        expect(store, "new", now.new, next.new, err) < 0 ||
        expect(store, "top", now.top, next.top, err) < 0)
        return -1;
    return expect_clean_fsck(store, err);
}

int workload_empty(struct store *store, const char *folder, struct error *err)
{
    struct path blobs = path_join(folder, "blobs");
    struct storage_space space;
    uint64_t freed_bytes;

    if (delete_version(store, NULL, err) < 0)
        return -1;
    if (collect_run(store, false, &freed_bytes, err) < 0 ||
        storage_space(store->storage, &space, err) < 0)
        return -1;
    if (space.blob_count > 0 || scratch_count_files(blobs.text, NULL) > 0)
        return error_set(err, ERROR_DAMAGED, "blobs remain in an emptied store");
    return 0;
}
