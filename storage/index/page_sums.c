#include "storage/index/page_sums.h"

#include <pthread.h>
#include <string.h>

#include "base/digest.h"
#include "base/endian.h"

#define VFS_NAME "ckptd-page-sums"

enum { SUM_AT = PAGE_SIZE - PAGE_SUM_SIZE };

enum page_state { PAGE_SOUND, PAGE_UNSUMMED, PAGE_CORRECTED, PAGE_UNCORRECTABLE };

/* It lies behind the system's own file object, whose methods it replaces with a changed copy. */
struct summed_file {
    sqlite3_io_methods methods;
    const sqlite3_io_methods *system;
    struct page_watch *watch; /* NULL in a file that SQLite opened by itself, as VACUUM does. */
    bool is_main;
};

static sqlite3_vfs vfs, *system_vfs;

static struct summed_file *summed(sqlite3_file *file)
{
    return (struct summed_file *)file->pMethods;
}

static sqlite3_file *main_file(sqlite3 *handle)
{
    sqlite3_file *file = NULL;

    sqlite3_file_control(handle, "main", SQLITE_FCNTL_FILE_POINTER, &file);
    return file;
}

/* The offset is part of it, so that a page in the wrong place is a bad one. */
static uint64_t sum_of(const uint8_t *page, int64_t offset)
{
    return checksum_of(page, SUM_AT) ^ (uint64_t)offset;
}

static bool is_sound(const uint8_t *page, int64_t offset)
{
    return endian_load_u64le(page + SUM_AT) == sum_of(page, offset);
}

/* Flips one bit, and leaves it so only if the page is then sound. */
static bool try_flip(uint8_t *page, int64_t offset, size_t at, unsigned mask)
{
    page[at] ^= (uint8_t)mask;
    if (is_sound(page, offset))
        return true;
    page[at] ^= (uint8_t)mask;
    return false;
}

/* Trying every bit takes some milliseconds. The odds of a wrong correction are 1 in 2^49. */
static enum page_state examine(uint8_t *page, int64_t offset)
{
    if (endian_load_u64le(page + SUM_AT) == 0)
        return PAGE_UNSUMMED;
    if (is_sound(page, offset))
        return PAGE_SOUND;
    for (size_t bit = 0; bit < (size_t)PAGE_SIZE * 8; bit++) {
        if (try_flip(page, offset, bit / 8, 1U << bit % 8))
            return PAGE_CORRECTED;
    }
    return PAGE_UNCORRECTABLE;
}

static bool is_page(const struct summed_file *file, int size, int64_t offset)
{
    return file->watch && file->is_main && size == PAGE_SIZE && offset % PAGE_SIZE == 0;
}

static enum page_state examine_read(struct summed_file *file, uint8_t *page, int64_t offset)
{
    /* The flipped bit may be the very one that says that there are checksums. */
    if (offset == 0 && page[PAGE_ROOM_AT] == 0) {
        file->watch->has_sums = try_flip(page, 0, PAGE_ROOM_AT, PAGE_SUM_SIZE);
        return file->watch->has_sums ? PAGE_CORRECTED : PAGE_UNSUMMED;
    }
    if (offset == 0)
        file->watch->has_sums = true;
    return file->watch->has_sums ? examine(page, offset) : PAGE_UNSUMMED;
}

static int read_checked(sqlite3_file *base, void *data, int size, sqlite3_int64 offset)
{
    struct summed_file *file = summed(base);
    int code = file->system->xRead(base, data, size, offset);
    enum page_state state;
    uint8_t *page = data;

    if (code != SQLITE_OK && code != SQLITE_IOERR_SHORT_READ && file->watch)
        file->watch->failed_reads++;
    /* SQLite would report a read that failed with EIO as a damaged database. */
    if (code != SQLITE_OK)
        return code == SQLITE_IOERR_CORRUPTFS ? SQLITE_IOERR_READ : code;
    if (!is_page(file, size, offset))
        return SQLITE_OK;
    state = examine_read(file, page, offset);
    if (file->watch->has_sums)
        memset(page + SUM_AT, 0, PAGE_SUM_SIZE);
    if (state < PAGE_CORRECTED)
        return SQLITE_OK;
    file->watch->damaged = true;
    return state == PAGE_CORRECTED || file->watch->salvage ? SQLITE_OK : SQLITE_IOERR_DATA;
}

/* Since 3.45, SQLite reads a long value straight from the file, in parts of pages. The header is
 * also read apart, but again with the first page. */
static int read_file(sqlite3_file *base, void *data, int size, sqlite3_int64 offset)
{
    int within = (int)(offset % PAGE_SIZE), code;
    uint8_t page[PAGE_SIZE];

    if (!summed(base)->is_main || offset < PAGE_SIZE || size == PAGE_SIZE ||
        size > PAGE_SIZE - within)
        return read_checked(base, data, size, offset);
    code = read_checked(base, page, PAGE_SIZE, offset - within);
    memcpy(data, page + within, (size_t)size);
    return code;
}

static int write_file(sqlite3_file *base, const void *data, int size, sqlite3_int64 offset)
{
    struct summed_file *file = summed(base);
    uint8_t page[PAGE_SIZE];

    if (is_page(file, size, offset) && offset == 0)
        file->watch->has_sums = ((const uint8_t *)data)[PAGE_ROOM_AT] == PAGE_SUM_SIZE;
    if (!is_page(file, size, offset) || !file->watch->has_sums)
        return file->system->xWrite(base, data, size, offset);
    memcpy(page, data, SUM_AT);
    endian_store_u64le(page + SUM_AT, sum_of(page, offset));
    return file->system->xWrite(base, page, size, offset);
}

static int open_file(sqlite3_vfs *self, const char *name, sqlite3_file *base, int flags,
                     int *out_flags)
{
    struct summed_file *file = (struct summed_file *)((char *)base + system_vfs->szOsFile);
    int code = system_vfs->xOpen(system_vfs, name, base, flags, out_flags);

    (void)self;
    if (code != SQLITE_OK || !(flags & (SQLITE_OPEN_MAIN_DB | SQLITE_OPEN_WAL)))
        return code;
    *file = (struct summed_file){*base->pMethods, base->pMethods,
                                 .is_main = flags & SQLITE_OPEN_MAIN_DB};
    if (!file->is_main)
        file->watch = summed(sqlite3_database_file_object(name))->watch;
    file->methods.xRead = read_file;
    file->methods.xWrite = write_file;
    base->pMethods = &file->methods;
    return SQLITE_OK;
}

/* Each open asks, since SQLite may have failed to start for want of memory the time before. */
static int register_vfs(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    int code = sqlite3_initialize();

    pthread_mutex_lock(&lock);
    if (code == SQLITE_OK && !system_vfs) {
        system_vfs = sqlite3_vfs_find(NULL);
        vfs = *system_vfs;
        vfs.zName = VFS_NAME;
        vfs.szOsFile += (int)sizeof(struct summed_file);
        vfs.xOpen = open_file;
        code = sqlite3_vfs_register(&vfs, 0);
    }
    pthread_mutex_unlock(&lock);
    return code;
}

int page_sums_open(const char *uri, int flags, struct page_watch *watch, sqlite3 **out)
{
    int code = register_vfs(), room = PAGE_SUM_SIZE;

    if (code == SQLITE_OK)
        code = sqlite3_open_v2(uri, out, flags, VFS_NAME);
    if (code != SQLITE_OK)
        return code;
    summed(main_file(*out))->watch = watch;
    /* This takes effect in a new file, and in a copy that VACUUM makes. */
    return sqlite3_file_control(*out, "main", SQLITE_FCNTL_RESERVE_BYTES, &room);
}

int page_sums_rewrite(sqlite3 *handle, bool accept, struct page_repairs *out)
{
    sqlite3_file *base = main_file(handle);
    struct summed_file *file = summed(base);
    uint8_t page[PAGE_SIZE];
    sqlite3_int64 size = 0;
    int code = file->system->xFileSize(base, &size);

    *out = (struct page_repairs){0};
    for (int64_t offset = 0; code == SQLITE_OK && offset + PAGE_SIZE <= size; offset += PAGE_SIZE) {
        enum page_state state;

        code = file->system->xRead(base, page, PAGE_SIZE, offset);
        if (code != SQLITE_OK)
            break;
        state = examine_read(file, page, offset);
        out->corrected += state == PAGE_CORRECTED;
        out->uncorrectable += state == PAGE_UNCORRECTABLE;
        if (file->watch->has_sums && state != PAGE_SOUND && (state != PAGE_UNCORRECTABLE || accept))
            code = write_file(base, page, PAGE_SIZE, offset);
    }
    return code == SQLITE_OK ? file->system->xSync(base, SQLITE_SYNC_NORMAL) : code;
}
