#include "storage/blobs/decoded.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "storage/fs.h"
#include "storage/parts.h"

/* NULL if the data folder cannot take it. */
static uint8_t *map_scratch_file(struct data_dir *folder, size_t size)
{
    void *data = MAP_FAILED;
    struct error ignored;
    int fd = -1;

    if (!folder->read_only && data_dir_require_room(folder, size, &ignored) == 0 &&
        data_dir_scratch_file(folder, &fd, &ignored) == 0 &&
        posix_fallocate(fd, 0, (off_t)size) == 0)
        data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    fs_close(&fd);
    return data == MAP_FAILED ? NULL : data;
}

int decoded_take(struct storage *storage, size_t size, struct decoded *out, struct error *err)
{
    uint8_t *data;

    if (budget_charge(storage->budget, size, 0, err) < 0) {
        data = map_scratch_file(storage->folder, size);
        if (data) {
            *out = (struct decoded){data, size, true};
            return 0;
        }
        budget_overdraw(storage->budget, size);
    }
    data = budget_take_charged(storage->budget, size, err);
    if (!data)
        return -1;
    /* Faulting it in by small pages would take as long as decoding does. */
    (void)madvise(data, size, MADV_HUGEPAGE);
    *out = (struct decoded){data, size, false};
    return 0;
}

void decoded_release(struct storage *storage, struct decoded *decoded)
{
    if (decoded->in_file)
        munmap(decoded->data, decoded->size);
    else
        budget_return(storage->budget, decoded->data, decoded->size);
    *decoded = (struct decoded){0};
}
