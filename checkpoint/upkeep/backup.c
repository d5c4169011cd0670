#include "checkpoint/upkeep/backup.h"

#include <string.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/mem.h"
#include "formats/tar/tar.h"
#include "storage/snapshot.h"

struct backup {
    struct snapshot *snapshot;
    uint64_t taken_at; /* In seconds. */
    uint64_t size;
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
        tar_header(&backup->header, member.path, member.size, backup->taken_at, err) < 0)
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

int backup_read(struct backup *backup, void *buffer, size_t size, size_t *got, struct error *err)
{
    size_t done = 0;

    while (done < size) {
        size_t part = size - done;

        if (backup->position == backup->end) {
            if (backup->file + 1 == snapshot_file_count(backup->snapshot))
                break;
            if (begin_member(backup, backup->file + 1, err) < 0)
                return -1;
        }
        if (read_part(backup, (uint8_t *)buffer + done, &part, err) < 0)
            return error_wrap(err, "backup");
        done += part;
    }
    *got = done;
    return 0;
}
