#include "storage/export_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/text.h"
#include "storage/fs.h"

struct output {
    char *path;
    const char *name; /* The end of `path`. */
    char partial[48]; /* Its name while it is written; empty once there is no such file. */
    int dir, fd;
    uint64_t size;
};

static int open_parent(struct output *output, struct error *err)
{
    char *parent = mem_format(err, "%.*s", (int)(output->name - output->path), output->path);
    int rc = -1;

    if (parent && fs_make_path(AT_FDCWD, parent, err) == 0)
        rc = fs_open(AT_FDCWD, parent, O_RDONLY | O_DIRECTORY, &output->dir, err);
    free(parent);
    return rc;
}

static int begin(struct output *output, struct error *err)
{
    struct stat status;

    output->name = text_base_name(output->path);
    if (open_parent(output, err) < 0)
        return -1;
    if (fs_stat(output->dir, output->name, &status, err) == 0)
        return error_set(err, ERROR_CONFLICT, "%s exists already; choose an empty folder",
                         output->path);
    if (err->kind != ERROR_NOT_FOUND)
        return -1;
    snprintf(output->partial, sizeof output->partial, ".ckptd-partial-%ld", (long)getpid());
    return fs_open(output->dir, output->partial, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW,
                   &output->fd, err);
}

static bool climbs(const char *path)
{
    return strcmp(path, "..") == 0 || text_starts_with(path, "../") || strstr(path, "/../") ||
           text_ends_with(path, "/..");
}

int output_open(const char *folder, const char *path, struct output **out, struct error *err)
{
    struct output *output;

    if (!folder[0] || climbs(path))
        return error_set(err, ERROR_BAD_REQUEST, "%s is not inside the folder \"%s\"", path,
                         folder);
    output = mem_alloc(1, sizeof *output, err);
    if (!output)
        return -1;
    output->dir = output->fd = -1;
    output->path = mem_format(err, "%s/%s", folder, path);
    if (!output->path || begin(output, err) < 0) {
        output_close(output);
        return -1;
    }
    *out = output;
    return 0;
}

int output_write(struct output *output, const void *data, size_t size, struct error *err)
{
    if (fs_write(output->fd, data, size, output->size, err) < 0)
        return error_wrap(err, "%s", output->path);
    output->size += size;
    return 0;
}

int output_finish(struct output *output, struct error *err)
{
    if (fs_sync(output->fd, err) < 0 ||
        fs_rename(output->dir, output->partial, output->name, err) < 0)
        return error_wrap(err, "%s", output->path);
    output->partial[0] = '\0';
    return fs_sync(output->dir, err) < 0 ? error_wrap(err, "%s", output->path) : 0;
}

void output_close(struct output *output)
{
    struct error ignored;

    if (!output)
        return;
    if (output->partial[0])
        (void)fs_remove(output->dir, output->partial, &ignored);
    fs_close(&output->fd);
    fs_close(&output->dir);
    free(output->path);
    free(output);
}
