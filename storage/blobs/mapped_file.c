#include "storage/blobs/mapped_file.h"

#include <string.h>
#include <sys/mman.h>

#include "storage/fs.h"

/* Any write, truncation or replacement changes one of these. */
static void identify(const struct stat *status, uint64_t identity[3])
{
    identity[0] = status->st_ino;
    identity[1] = (uint64_t)status->st_size;
    identity[2] = (uint64_t)status->st_ctim.tv_sec * 1000000000 + (uint64_t)status->st_ctim.tv_nsec;
}

/* These are hints: a read error shows as SIGBUS when the bytes are checked. */
static void read_in(void *data, size_t size)
{
    /* A kernel with transparent huge pages then reads a cold blob 4 MiB at a time, whatever the
     * device's read-ahead, and into huge pages if it can. POSIX_FADV_WILLNEED fills small ones. */
    (void)madvise(data, size, MADV_HUGEPAGE);
#ifdef MADV_POPULATE_READ
    /* One pass over the page tables, instead of a fault every few pages. */
    (void)madvise(data, size, MADV_POPULATE_READ);
#endif
}

int mapped_file_open(int fd, size_t size, const char *noun, struct object_map *out,
                     struct error *err)
{
    struct stat status;

    if (fs_stat(fd, "", &status, err) < 0)
        return -1;
    if ((uint64_t)status.st_size != size || size == 0)
        return error_set(err, ERROR_DAMAGED, "its %s has %lld bytes instead of %zu", noun,
                         (long long)status.st_size, size);
    if (fs_map(fd, size, &out->bytes.data, err) < 0)
        return -1;
    read_in((void *)out->bytes.data, size);
    out->bytes.size = size;
    out->copy = NULL;
    identify(&status, out->identity);
    return 0;
}

bool mapped_file_unchanged(int dir, const char *path, const struct object_map *map)
{
    struct stat status;
    struct error ignored;
    uint64_t identity[3];

    if (fs_stat(dir, path, &status, &ignored) < 0)
        return false;
    identify(&status, identity);
    return memcmp(identity, map->identity, sizeof identity) == 0;
}
