#include "api/access/small_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { SIZE_LIMIT = 16 << 20, READ_STEP = 64 << 10 };

static int read_all(int fd, const char *path, struct buffer *out, struct error *err)
{
    while (out->size <= SIZE_LIMIT) {
        if (buffer_reserve(out, READ_STEP, err) < 0)
            return -1;
        ssize_t size = read(fd, out->data + out->size, READ_STEP);

        if (size < 0)
            return error_set_errno(err, errno, "reading %s", path);
        out->size += (size_t)size;
        out->data[out->size] = '\0';
        if (size == 0)
            return 0;
    }
    return error_set(err, ERROR_TOO_LARGE, "%s is past the limit of %d bytes", path, SIZE_LIMIT);
}

int small_file_read(const char *path, struct buffer *out, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return error_set_errno(err, errno, "opening %s", path);
    int rc = read_all(fd, path, out, err);

    close(fd);
    return rc;
}

void small_file_release(struct buffer *content)
{
    if (content->data)
        explicit_bzero(content->data, content->size);
    buffer_release(content);
}
