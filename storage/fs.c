#include "storage/fs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fault.h"
#include "base/mem.h"

/* Makes the call, unless a test has chosen it to fail. */
#define ATTEMPT(call) (fault_hit(FAULT_IO) ? (errno = EIO, -1) : (call))

/* Of the memory and the length of a direct write. It suits disks with sectors of either size. */
enum { DIRECT_ALIGNMENT = 4096 };

static int fail_on_path(const char *action, const char *path, struct error *err)
{
    if (errno == ENOENT)
        return error_set(err, ERROR_NOT_FOUND, "%s does not exist", path);
    return error_set_errno(err, errno, "%s %s", action, path);
}

int fs_open(int dir, const char *path, int flags, int *out, struct error *err)
{
    int fd = ATTEMPT(openat(dir, path, flags | O_CLOEXEC, 0666));

    if (fd < 0)
        return fail_on_path("opening", path, err);
    *out = fd;
    return 0;
}

void fs_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

int fs_stat(int dir, const char *path, struct stat *out, struct error *err)
{
    if (ATTEMPT(fstatat(dir, path, out, AT_EMPTY_PATH)) < 0)
        return fail_on_path("examining", path, err);
    return 0;
}

int fs_write(int fd, const void *data, size_t size, uint64_t offset, struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            ATTEMPT(pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done)));

        if (count < 0 && errno != EINTR)
            return error_set_errno(err, errno, "writing");
        if (count > 0)
            done += (size_t)count;
    }
    return 0;
}

int fs_write_direct(int fd, const void *data, size_t size, struct error *err)
{
    size_t whole = size - size % DIRECT_ALIGNMENT, done = 0;

    if ((uintptr_t)data % DIRECT_ALIGNMENT == 0 && fcntl(fd, F_SETFL, O_DIRECT) == 0) {
        ssize_t count = ATTEMPT(pwrite(fd, data, whole, 0));

        /* EINVAL says that this file system takes no such write. */
        if ((count < 0 && errno != EINVAL && errno != EINTR) || fcntl(fd, F_SETFL, 0) < 0)
            return error_set_errno(err, errno, "writing");
        done = count < 0 ? 0 : (size_t)count;
    }
    return fs_write(fd, (const char *)data + done, size - done, done, err);
}

int fs_read(int fd, void *data, size_t size, uint64_t offset, size_t *got, struct error *err)
{
    size_t done = 0;

    for (ssize_t count = -1; count != 0 && done < size;) {
        count = ATTEMPT(pread(fd, (char *)data + done, size - done, (off_t)(offset + done)));
        if (count < 0 && errno != EINTR)
            return error_set_errno(err, errno, "reading");
        if (count > 0)
            done += (size_t)count;
    }
    *got = done;
    return 0;
}

int fs_map(int fd, size_t size, const uint8_t **out, struct error *err)
{
    void *data;

    if (fault_hit(FAULT_IO))
        return error_set_errno(err, EIO, "mapping");
    data = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED)
        return error_set_errno(err, errno, "mapping");
    *out = data;
    return 0;
}

/* Never retried: after a failure the kernel may have dropped the pages and call them clean. */
int fs_sync(int fd, struct error *err)
{
    return ATTEMPT(fsync(fd)) < 0 ? error_set_errno(err, errno, "syncing to disk") : 0;
}

int fs_sync_folder(int dir, const char *path, struct error *err)
{
    int fd = -1;
    int rc;

    if (fs_open(dir, path, O_RDONLY | O_DIRECTORY, &fd, err) < 0)
        return -1;
    rc = fs_sync(fd, err);
    fs_close(&fd);
    return rc;
}

int fs_make_folder(int dir, const char *path, struct error *err)
{
    if (ATTEMPT(mkdirat(dir, path, 0777)) < 0 && errno != EEXIST)
        return error_set_errno(err, errno, "making the folder %s", path);
    return 0;
}

int fs_remove(int dir, const char *path, struct error *err)
{
    if (ATTEMPT(unlinkat(dir, path, 0)) < 0 && errno != ENOENT)
        return error_set_errno(err, errno, "removing %s", path);
    return 0;
}

static int make_durable_folder(int dir, const char *path, struct error *err)
{
    struct stat status;
    int fd = -1;
    int rc;

    if (fs_stat(dir, path, &status, err) == 0)
        return 0;
    if (err->kind != ERROR_NOT_FOUND || fs_make_folder(dir, path, err) < 0 ||
        fs_open(dir, path, O_RDONLY | O_DIRECTORY, &fd, err) < 0)
        return -1;
    rc = fs_sync_folder(fd, "..", err);
    fs_close(&fd);
    return rc;
}

int fs_make_path(int dir, const char *path, struct error *err)
{
    char *prefix = mem_strdup(path, err);
    int rc = 0;

    if (!prefix)
        return -1;
    for (size_t end = 1; rc == 0 && path[end - 1]; end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;
        prefix[end] = '\0';
        rc = make_durable_folder(dir, prefix, err);
        prefix[end] = path[end];
    }
    free(prefix);
    return rc;
}

int fs_rename(int dir, const char *from, const char *to, struct error *err)
{
    if (ATTEMPT(renameat(dir, from, dir, to)) < 0)
        return error_set_errno(err, errno, "renaming %s to %s", from, to);
    return 0;
}

int fs_space(int fd, struct fs_space *out, struct error *err)
{
    struct statvfs status;

    if (ATTEMPT(fstatvfs(fd, &status)) < 0)
        return error_set_errno(err, errno, "asking for the disk's free space");
    out->total = status.f_blocks * status.f_frsize;
    out->available = status.f_bavail * status.f_frsize;
    return 0;
}

static int list_entries(DIR *folder, const char *path, fs_entry_fn *each, void *context,
                        struct error *err)
{
    for (;;) {
        const struct dirent *entry;

        errno = 0;
        entry = readdir(folder);
        if (!entry)
            return errno ? error_set_errno(err, errno, "listing %s", path) : 0;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            each(dirfd(folder), entry->d_name, context, err) < 0)
            return -1;
    }
}

int fs_list(int dir, const char *path, fs_entry_fn *each, void *context, struct error *err)
{
    DIR *folder;
    int fd = -1;
    int rc;

    if (fs_open(dir, path, O_RDONLY | O_DIRECTORY, &fd, err) < 0)
        return -1;
    folder = fdopendir(fd);
    if (!folder) {
        rc = error_set_errno(err, errno, "listing %s", path);
        fs_close(&fd);
        return rc;
    }
    rc = list_entries(folder, path, each, context, err);
    closedir(folder);
    return rc;
}
