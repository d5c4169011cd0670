#include "checkpoint/upkeep/backup.h"

#include <string.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "formats/tar/tar.h"
#include "storage/snapshot.h"

/* Follows the tar's end if blobs are known to be damaged, so that the byte which is then withheld
 * is none that tar needs. */
enum { SPARE_SIZE = 512 };

struct backup {
    struct snapshot *snapshot;
    uint64_t taken_at; /* In seconds. */
    uint64_t size, sent;
    size_t lacking; /* Damaged blobs. */
    /* The member being sent: its header, its bytes and then zeros, up to `end`. */
    size_t file;
    struct buffer header;
    uint64_t file_size, position, end;
};

static int begin_member(struct backup *backup, size_t file, struct error *err)
{
    struct snapshot_file member;

    buffer_clear(&backup->header);
    if (snapshot_describe(backup->snapshot, file, &member, err) < 0 ||
        tar_header(&backup->header, member.path, member.size, backup->taken_at, 0600, err) < 0)
        return -1;
    backup->file = file;
    backup->file_size = member.size;
    backup->position = 0;
    backup->end = backup->header.size + member.size + tar_padding(member.size);
    if (file + 1 == snapshot_file_count(backup->snapshot))
        backup->end += TAR_END_SIZE;
    return 0;
}

/* Adds up the members' sizes. It goes from the last to the first, which is then ready to be
 * sent. */
static int measure(struct backup *backup, struct error *err)
{
    for (size_t file = snapshot_file_count(backup->snapshot); file > 0; file--) {
        if (begin_member(backup, file - 1, err) < 0)
            return -1;
        backup->size += backup->end;
    }
    backup->lacking = snapshot_damaged_count(backup->snapshot);
    backup->size += backup->lacking ? SPARE_SIZE : 0;
    return 0;
}

int backup_open(struct store *store, const char *since, struct backup **out, struct error *err)
{
    struct backup *backup = mem_alloc(1, sizeof *backup, err);

    if (!backup)
        return -1;
    backup->taken_at = (uint64_t)clock_now_ms() / 1000;
    if (snapshot_open(store->storage, since, &backup->snapshot, err) < 0 ||
        measure(backup, err) < 0) {
        backup_close(backup);
        return -1;
    }
    *out = backup;
    return 0;
}

void backup_close(struct backup *backup)
{
    if (!backup)
        return;
    snapshot_close(backup->snapshot);
    buffer_release(&backup->header);
    free(backup);
}

const char *backup_mark(const struct backup *backup)
{
    return snapshot_mark(backup->snapshot);
}

uint64_t backup_size(const struct backup *backup)
{
    return backup->size;
}

/* Gives up to *size bytes of whichever part of the member comes next. */
static int read_part(struct backup *backup, uint8_t *out, size_t *size, struct error *err)
{
    uint64_t at = backup->position, start = backup->header.size;

    if (at < start) {
        *size = min_u64(*size, start - at);
        memcpy(out, backup->header.data + at, *size);
    } else if (at - start < backup->file_size) {
        *size = min_u64(*size, backup->file_size - (at - start));
        if (snapshot_read(backup->snapshot, backup->file, at - start, out, *size, err) < 0)
            return -1;
    } else {
        *size = min_u64(*size, backup->end - at);
        memset(out, 0, *size);
    }
    backup->position += *size;
    return 0;
}

/* Begins the next member that is sound or, after the last, the zeros that fill the stated size. */
static int advance(struct backup *backup, struct error *err)
{
    for (size_t file = backup->file + 1; file < snapshot_file_count(backup->snapshot); file++) {
        if (snapshot_check(backup->snapshot, file, err) == 0)
            return begin_member(backup, file, err);
        if (err->kind != ERROR_DAMAGED)
            return -1;
        log_message(LOG_WARN, "a backup leaves out a blob: %s", err->message);
        backup->lacking++;
    }
    buffer_clear(&backup->header);
    backup->file_size = backup->position = 0;
    backup->end = UINT64_MAX;
    return 0;
}

int backup_read(struct backup *backup, void *buffer, size_t size, struct error *err)
{
    for (size_t done = 0, part; done < size; done += part) {
        part = size - done;
        if ((backup->position == backup->end && advance(backup, err) < 0) ||
            read_part(backup, (uint8_t *)buffer + done, &part, err) < 0)
            return error_wrap(err, "backup");
    }
    backup->sent += size;
    if (backup->lacking == 0 || backup->sent < backup->size)
        return 0;
    return error_set(err, ERROR_DAMAGED,
                     "the backup has all that is sound, but lacks %zu damaged blobs; POST "
                     "/v1/admin/scrub names the versions to heal or delete",
                     backup->lacking);
}
