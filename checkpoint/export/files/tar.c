#include "checkpoint/export/files/tar.h"

#include <string.h>

#include "base/checked.h"
#include "base/mem.h"
#include "formats/tar/tar.h"

struct tar_file {
    struct byte_source content;
    const struct file_set *folder;
    uint64_t mtime;
    uint64_t *starts; /* Of each member's header, and then of the end marker. */
    /* The member in hand. */
    size_t index;
    struct buffer header;
    struct byte_source *member;
};

static int make_header(struct tar_file *tar, size_t index, struct error *err)
{
    const struct file_set_entry *file = &tar->folder->files[index];

    buffer_clear(&tar->header);
    return tar_header(&tar->header, file->path, file->size, tar->mtime, err);
}

static int enter_member(struct tar_file *tar, uint64_t offset, struct error *err)
{
    size_t low = 0, high = tar->folder->count;

    if (tar->member && offset >= tar->starts[tar->index] && offset < tar->starts[tar->index + 1])
        return 0;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        if (tar->starts[middle] <= offset)
            low = middle;
        else
            high = middle;
    }
    byte_source_close(tar->member);
    tar->member = NULL;
    tar->index = low;
    if (make_header(tar, low, err) < 0)
        return -1;
    return file_set_open_file(tar->folder, &tar->folder->files[low], &tar->member, err);
}

/* Reads from one of a member's header, bytes and padding, and says how much. */
static int read_member(struct tar_file *tar, uint64_t offset, uint8_t *out, size_t *size,
                       struct error *err)
{
    uint64_t data = tar->starts[tar->index] + tar->header.size;
    struct byte_source *member = tar->member;

    if (offset < data) {
        *size = min_u64(*size, data - offset);
        memcpy(out, tar->header.data + (offset - tar->starts[tar->index]), *size);
    } else if (offset < data + member->size) {
        *size = min_u64(*size, data + member->size - offset);
        member->end = min_u64(member->size, max_u64(tar->content.end, data) - data);
        if (byte_source_read(member, offset - data, out, *size, err) < 0)
            return error_wrap(err, "%s", tar->folder->files[tar->index].path);
    } else {
        *size = min_u64(*size, tar->starts[tar->index + 1] - offset);
        memset(out, 0, *size);
    }
    return 0;
}

static int read_tar(struct byte_source *content, uint64_t offset, uint8_t *out, size_t size,
                    struct error *err)
{
    struct tar_file *tar = (struct tar_file *)content;

    while (size > 0 && offset < content->size - TAR_END_SIZE) {
        size_t step = size;

        if (enter_member(tar, offset, err) < 0 || read_member(tar, offset, out, &step, err) < 0)
            return -1;
        offset += step;
        out += step;
        size -= step;
    }
    memset(out, 0, size);
    return 0;
}

static void close_tar(struct byte_source *content)
{
    struct tar_file *tar = (struct tar_file *)content;

    byte_source_close(tar->member);
    buffer_release(&tar->header);
    free(tar->starts);
    free(tar);
}

static int lay_out(struct tar_file *tar, struct error *err)
{
    const struct file_set *folder = tar->folder;
    struct hasher hasher;

    tar->starts = mem_alloc(folder->count + 1, sizeof *tar->starts, err);
    if (!tar->starts)
        return -1;
    hasher_init(&hasher);
    hasher_add_text(&hasher, "tar");
    for (size_t i = 0; i < folder->count; i++) {
        const struct file_set_entry *file = &folder->files[i];

        if (make_header(tar, i, err) < 0)
            return -1;
        if (!checked_add(tar->starts[i], tar->header.size + file->size + tar_padding(file->size),
                         &tar->starts[i + 1]) ||
            tar->starts[i + 1] > INT64_MAX - TAR_END_SIZE)
            return error_set(err, ERROR_TOO_LARGE, "the tar would have more than 2^63 bytes");
        hasher_add(&hasher, tar->header.data, tar->header.size);
        hasher_add(&hasher, &file->identity, sizeof file->identity);
    }
    tar->content.size = tar->content.end = tar->starts[folder->count] + TAR_END_SIZE;
    tar->content.identity = hasher_finish(&hasher);
    return 0;
}

int tar_file_open(const struct file_set *folder, struct byte_source **out, struct error *err)
{
    const struct version_row *row = &folder->inputs->version->row;
    struct tar_file *tar = mem_alloc(1, sizeof *tar, err);

    if (!tar)
        return -1;
    tar->content = (struct byte_source){.read = read_tar, .close = close_tar};
    tar->folder = folder;
    tar->mtime = (uint64_t)(row->committed_at ? row->committed_at : row->created_at) / 1000;
    if (lay_out(tar, err) < 0) {
        close_tar(&tar->content);
        return -1;
    }
    *out = &tar->content;
    return 0;
}
