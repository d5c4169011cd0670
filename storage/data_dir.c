#include "storage/data_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "storage/fs.h"

#define STAMP_PREFIX "ckptd data folder, format "
#define SCRATCH_PREFIX "ckptd-scratch-"
#define LOCK_FILE "ckptd-lock"
#define RESERVE_FILE "ckptd-reserve"

enum {
    RESERVE_BYTES = 32 << 20,
    RESERVE_DIVISOR = 16, /* A small disk gives up one part in this many. */
    RESERVE_FIRST_STEP = 32 << 10,
    RESERVE_MARGIN = 256 << 10, /* What a refill leaves free. */
};

static int fail_to_lock(struct error *err)
{
    if (errno == EWOULDBLOCK || errno == EACCES)
        return error_set(err, ERROR_CONFLICT, "it is in use by another ckptd; stop that one first");
    return error_set_errno(err, errno, "locking it");
}

/* The folder's own lock needs no room on the disk, but NFS keeps it to one machine. */
static int lock_folder(const struct data_dir *folder, struct error *err)
{
    int kind = folder->read_only ? LOCK_SH : LOCK_EX;

    return flock(folder->fd, kind | LOCK_NB) < 0 ? fail_to_lock(err) : 0;
}

/* A network file system shows this lock to every machine. The file is never removed, so where it
 * is absent and cannot be made, no server holds it. */
static int lock_file(struct data_dir *folder, struct error *err)
{
    struct flock whole = {.l_type = folder->read_only ? F_RDLCK : F_WRLCK};
    int flags = folder->read_only ? O_RDONLY : O_RDWR | O_CREAT;

    if (fs_open(folder->fd, LOCK_FILE, flags, &folder->lock_fd, err) < 0)
        return err->kind == ERROR_NOT_FOUND || err->kind == ERROR_NO_SPACE ? 0 : -1;
    return fcntl(folder->lock_fd, F_OFD_SETLK, &whole) < 0 ? fail_to_lock(err) : 0;
}

static int read_stamp(struct data_dir *folder, struct error *err)
{
    char text[DATA_DIR_STAMP_SIZE] = "";
    const char *digits = text + strlen(STAMP_PREFIX);
    uint64_t format = 0;
    size_t size = 0;
    int fd = -1;
    int rc;

    if (fs_open(folder->fd, DATA_DIR_STAMP_FILE, O_RDONLY, &fd, err) < 0)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    rc = fs_read(fd, text, sizeof text - 1, 0, &size, err);
    fs_close(&fd);
    if (rc < 0)
        return -1;
    if (!text_starts_with(text, STAMP_PREFIX) ||
        !text_parse_u64(digits, strcspn(digits, "\r\n"), &format) || format == 0)
        return error_set(err, ERROR_DAMAGED,
                         "its " DATA_DIR_STAMP_FILE " file is damaged; if this is a ckptd store, "
                         "remove that file and it will be written again");
    if (format > STORAGE_FORMAT)
        return error_set(err, ERROR_CONFLICT,
                         "it has format %" PRIu64 ", newer than this build's %d; use a newer ckptd",
                         format, STORAGE_FORMAT);
    folder->format = (int)format;
    return 0;
}

/* Takes away the rights of the group and of others. Returns whether they now have none. */
static bool make_private(int dir, const char *name)
{
    struct stat status;

    return fstatat(dir, name, &status, 0) == 0 &&
           (!(status.st_mode & (S_IRWXG | S_IRWXO)) ||
            fchmodat(dir, name, status.st_mode & S_IRWXU, 0) == 0);
}

static bool is_the_stores(const char *name)
{
    return text_starts_with(name, DATA_DIR_INDEX_FILE) || !strcmp(name, DATA_DIR_BLOBS) ||
           !strcmp(name, DATA_DIR_CACHE) || !strcmp(name, DATA_DIR_STAMP_FILE) ||
           !strcmp(name, RESERVE_FILE) || !strcmp(name, LOCK_FILE);
}

static int tidy_entry(int dir, const char *name, void *has_other_files, struct error *err)
{
    if (text_starts_with(name, SCRATCH_PREFIX))
        return fs_remove(dir, name, err);
    if (!is_the_stores(name))
        *(bool *)has_other_files |= strcmp(name, "lost+found") != 0;
    else if (!make_private(dir, name))
        log_message(LOG_WARN,
                    "other users may be able to read %s in the data folder; give it to the user "
                    "that ckptd runs as, or run chmod go= on it",
                    name);
    return 0;
}

/* Removes scratch files, and makes a folder private that an older ckptd or tar left open. The
 * entries at the top are enough, since they guard all below them. So the folder itself may keep its
 * mode if it serves another purpose too, or if it belongs to root, as a volume's top often does. */
static int tidy(const struct data_dir *folder, struct error *err)
{
    bool has_other_files = false;

    if (fs_list(folder->fd, ".", tidy_entry, &has_other_files, err) < 0)
        return -1;
    if (!has_other_files)
        (void)make_private(folder->fd, ".");
    return 0;
}

/* A disk too full even for an empty file must still start, so that is not a failure. */
static int open_reserve(struct data_dir *folder, struct error *err)
{
    struct fs_space space;
    struct stat status;

    if (fs_space(folder->fd, &space, err) < 0)
        return -1;
    folder->reserve_target = min_u64(RESERVE_BYTES, space.total / RESERVE_DIVISOR);
    if (fs_open(folder->fd, RESERVE_FILE, O_RDWR | O_CREAT, &folder->reserve_fd, err) < 0)
        return err->kind == ERROR_NO_SPACE ? 0 : -1;
    if (fs_stat(folder->reserve_fd, "", &status, err) < 0)
        return -1;
    /* A copied folder may have a hole where the reserve was. */
    folder->reserve_size = min_u64((uint64_t)status.st_size, (uint64_t)status.st_blocks * 512);
    return 0;
}

static int enter(struct data_dir *folder, const char *path, struct error *err)
{
    char absolute[PATH_MAX];

    if (!folder->read_only && fs_make_path(AT_FDCWD, path, err) < 0)
        return -1;
    if (fs_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, &folder->fd, err) < 0)
        return -1;
    if (!realpath(path, absolute))
        return error_set_errno(err, errno, "resolving its path");
    folder->path = mem_strdup(absolute, err);
    if (!folder->path || lock_folder(folder, err) < 0 || lock_file(folder, err) < 0 ||
        read_stamp(folder, err) < 0)
        return -1;
    if (folder->read_only)
        return 0;
    return tidy(folder, err) < 0 ? -1 : open_reserve(folder, err);
}

int data_dir_open(const char *path, bool read_only, struct data_dir **out, struct error *err)
{
    struct data_dir *folder = mem_alloc(1, sizeof *folder, err);

    if (!folder)
        return -1;
    folder->fd = folder->lock_fd = folder->reserve_fd = -1;
    folder->read_only = read_only;
    pthread_mutex_init(&folder->reserve_lock, NULL);
    if (enter(folder, path, err) < 0) {
        data_dir_close(folder);
        return -1;
    }
    *out = folder;
    return 0;
}

void data_dir_close(struct data_dir *folder)
{
    if (!folder)
        return;
    fs_close(&folder->reserve_fd);
    fs_close(&folder->lock_fd);
    fs_close(&folder->fd);
    pthread_mutex_destroy(&folder->reserve_lock);
    free(folder->path);
    free(folder);
}

size_t data_dir_stamp_text(char text[DATA_DIR_STAMP_SIZE])
{
    return (size_t)snprintf(text, DATA_DIR_STAMP_SIZE, STAMP_PREFIX "%d\n", STORAGE_FORMAT);
}

int data_dir_stamp(struct data_dir *folder, struct error *err)
{
    static const char PARTIAL[] = SCRATCH_PREFIX "stamp";
    char text[DATA_DIR_STAMP_SIZE];
    int fd = -1;
    int rc = -1;

    if (folder->format == STORAGE_FORMAT)
        return 0;
    /* The index's name is durable before the stamp that vouches for it. */
    if (fs_sync(folder->fd, err) < 0 ||
        fs_open(folder->fd, PARTIAL, O_WRONLY | O_CREAT | O_TRUNC, &fd, err) < 0)
        goto out;
    if (fs_write(fd, text, data_dir_stamp_text(text), 0, err) < 0 || fs_sync(fd, err) < 0)
        goto out;
    if (fs_rename(folder->fd, PARTIAL, DATA_DIR_STAMP_FILE, err) < 0 ||
        fs_sync(folder->fd, err) < 0)
        goto out;
    folder->format = STORAGE_FORMAT;
    rc = 0;
out:
    fs_close(&fd);
    return rc;
}

char *data_dir_scratch_path(struct data_dir *folder, struct error *err)
{
    return mem_format(err, "%s/" SCRATCH_PREFIX "%lu", folder->path,
                      atomic_fetch_add(&folder->scratch_count, 1));
}

int data_dir_scratch_file(struct data_dir *folder, int *fd, struct error *err)
{
    char *path = data_dir_scratch_path(folder, err);
    int rc = -1;

    if (path && fs_open(AT_FDCWD, path, O_RDWR | O_CREAT | O_EXCL, fd, err) == 0) {
        rc = fs_remove(AT_FDCWD, path, err);
        if (rc < 0)
            fs_close(fd);
    }
    free(path);
    return rc;
}

static int fail_full(struct error *err)
{
    return error_set(err, ERROR_NO_SPACE,
                     "the server's disk is full; delete versions and POST /v1/admin/gc");
}

int data_dir_free_bytes(struct data_dir *folder, uint64_t *out, struct error *err)
{
    struct fs_space space;
    uint64_t kept;

    if (fs_space(folder->fd, &space, err) < 0)
        return -1;
    /* As much again as the reserve stays free, so that the index seldom has to spend it. */
    pthread_mutex_lock(&folder->reserve_lock);
    kept = 2 * folder->reserve_target - min_u64(folder->reserve_size, folder->reserve_target);
    pthread_mutex_unlock(&folder->reserve_lock);
    *out = space.available - min_u64(space.available, kept);
    return 0;
}

int data_dir_require_room(struct data_dir *folder, uint64_t size, struct error *err)
{
    uint64_t free_bytes = 0;

    if (data_dir_free_bytes(folder, &free_bytes, err) < 0)
        return -1;
    return size > free_bytes ? fail_full(err) : 0;
}

bool data_dir_spend_reserve(struct data_dir *folder, unsigned attempt)
{
    uint64_t step = (uint64_t)RESERVE_FIRST_STEP << min_u64(attempt - 1, 16), rest;
    bool spent;

    pthread_mutex_lock(&folder->reserve_lock);
    rest = folder->reserve_size - min_u64(folder->reserve_size, step);
    spent = folder->reserve_size > 0 && ftruncate(folder->reserve_fd, (off_t)rest) == 0;
    if (spent) {
        /* A journaling file system hands out the blocks only once it has committed their release.
         */
        (void)fsync(folder->reserve_fd);
        folder->reserve_size = rest;
    }
    pthread_mutex_unlock(&folder->reserve_lock);
    return spent;
}

static int refill(struct data_dir *folder, struct error *err)
{
    struct fs_space space;
    int number;

    if (fs_space(folder->fd, &space, err) < 0)
        return -1;
    if (space.available < folder->reserve_target - folder->reserve_size + RESERVE_MARGIN)
        return fail_full(err);
    if (folder->reserve_fd < 0 &&
        fs_open(folder->fd, RESERVE_FILE, O_RDWR | O_CREAT, &folder->reserve_fd, err) < 0)
        return -1;
    number = posix_fallocate(folder->reserve_fd, 0, (off_t)folder->reserve_target);
    if (number != 0)
        return error_set_errno(err, number, "setting disk space aside");
    folder->reserve_size = folder->reserve_target;
    return 0;
}

int data_dir_refill_reserve(struct data_dir *folder, struct error *err)
{
    int rc = 0;

    pthread_mutex_lock(&folder->reserve_lock);
    if (folder->reserve_size < folder->reserve_target)
        rc = refill(folder, err);
    pthread_mutex_unlock(&folder->reserve_lock);
    return rc;
}
