#include "storage/export_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/text.h"
#include "storage/fs.h"

struct export_file {
    char *path;
    const char *name; /* The end of `path`. */
    char partial[48]; /* Its name while it is written; empty once there is no such file. */
    int dir, fd;
    uint64_t size;
};

static int open_parent(struct export_file *file, struct error *err)
{
    char *parent = mem_format(err, "%.*s", (int)(file->name - file->path), file->path);
    int rc = -1;

    if (parent && fs_make_path(AT_FDCWD, parent, err) == 0)
        rc = fs_open(AT_FDCWD, parent, O_RDONLY | O_DIRECTORY, &file->dir, err);
    free(parent);
    return rc;
}

static int begin(struct export_file *file, struct error *err)
{
    struct stat status;

    file->name = text_base_name(file->path);
    if (open_parent(file, err) < 0)
        return -1;
    if (fs_stat(file->dir, file->name, &status, err) == 0)
        return error_set(err, ERROR_CONFLICT, "%s exists already; choose an empty folder",
                         file->path);
    if (err->kind != ERROR_NOT_FOUND)
        return -1;
    snprintf(file->partial, sizeof file->partial, ".ckptd-partial-%ld", (long)getpid());
    return fs_open(file->dir, file->partial, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, &file->fd,
                   err);
}

static bool climbs(const char *path)
{
    return strcmp(path, "..") == 0 || text_starts_with(path, "../") || strstr(path, "/../") ||
           text_ends_with(path, "/..");
}

int export_file_open(const char *folder, const char *path, struct export_file **out,
                     struct error *err)
{
    struct export_file *file;

    if (!folder[0] || climbs(path))
        return error_set(err, ERROR_BAD_REQUEST, "%s is not inside the folder \"%s\"", path,
                         folder);
    file = mem_alloc(1, sizeof *file, err);
    if (!file)
        return -1;
    file->dir = file->fd = -1;
    file->path = mem_format(err, "%s/%s", folder, path);
    if (!file->path || begin(file, err) < 0) {
        export_file_close(file);
        return -1;
    }
    *out = file;
    return 0;
}

int export_file_write(struct export_file *file, const void *data, size_t size, struct error *err)
{
    if (fs_write(file->fd, data, size, file->size, err) < 0)
        return error_wrap(err, "%s", file->path);
    file->size += size;
    return 0;
}

int export_file_finish(struct export_file *file, struct error *err)
{
    if (fs_sync(file->fd, err) < 0 || fs_rename(file->dir, file->partial, file->name, err) < 0)
        return error_wrap(err, "%s", file->path);
    file->partial[0] = '\0';
    return fs_sync(file->dir, err) < 0 ? error_wrap(err, "%s", file->path) : 0;
}

void export_file_close(struct export_file *file)
{
    struct error ignored;

    if (!file)
        return;
    if (file->partial[0])
        (void)fs_remove(file->dir, file->partial, &ignored);
    fs_close(&file->fd);
    fs_close(&file->dir);
    free(file->path);
    free(file);
}
