/* A folder as a tar archive. */
#include "formats/tar/tar.h"

#include <assert.h>
#include <string.h>

#include "base/checked.h"
#include "checkpoint/export/files/files.h"

struct tar_file {
    struct byte_source source;
    const struct file_set *folder;
    uint64_t mtime;
    uint64_t starts[]; /* Of each member's header, and then of the end marker. */
};

struct tar_file_reader {
    struct byte_reader reader;
    /* The member in hand. */
    size_t index;
    struct buffer header;
    struct byte_reader *member;
};

static int make_header(const struct tar_file *tar, size_t index, struct buffer *out,
                       struct error *err)
{
    const struct file_set_entry *file = &tar->folder->files[index];

    buffer_clear(out);
    return tar_header(out, file->path, file->size, tar->mtime, 0644, err);
}

static int enter_member(const struct tar_file *tar, struct tar_file_reader *own, uint64_t offset,
                        struct error *err)
{
    const struct view_inputs *inputs = own->reader.inputs;
    const struct byte_source *member;
    size_t low = 0, high = tar->folder->count;
    int rc;

    if (own->member && offset >= tar->starts[own->index] && offset < tar->starts[own->index + 1])
        return 0;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        if (tar->starts[middle] <= offset)
            low = middle;
        else
            high = middle;
    }
    byte_reader_close(own->member);
    own->member = NULL;
    own->index = low;
    if (make_header(tar, low, &own->header, err) < 0 ||
        file_set_open_file(tar->folder, inputs, &tar->folder->files[low], &member, err) < 0)
        return -1;
    assert(member->size == tar->folder->files[low].size);
    rc = byte_reader_open(member, inputs, &own->member, err);
    byte_source_close(member);
    return rc;
}

/* Reads from one of a member's header, bytes and padding, and says how much. */
static int read_member(const struct tar_file *tar, struct tar_file_reader *own, uint64_t offset,
                       uint8_t *out, size_t *size, struct error *err)
{
    const struct file_set_entry *file = &tar->folder->files[own->index];
    uint64_t data = tar->starts[own->index] + own->header.size;

    if (offset < data) {
        *size = min_u64(*size, data - offset);
        memcpy(out, own->header.data + (offset - tar->starts[own->index]), *size);
    } else if (offset < data + file->size) {
        *size = min_u64(*size, data + file->size - offset);
        own->member->end = min_u64(file->size, max_u64(own->reader.end, data) - data);
        if (byte_reader_read(own->member, offset - data, out, *size, err) < 0)
            return error_wrap(err, "%s", file->path);
    } else {
        *size = min_u64(*size, tar->starts[own->index + 1] - offset);
        memset(out, 0, *size);
    }
    return 0;
}

static int read_tar(struct byte_reader *reader, uint64_t offset, uint8_t *out, size_t size,
                    struct error *err)
{
    const struct tar_file *tar = (const struct tar_file *)reader->source;
    struct tar_file_reader *own = (struct tar_file_reader *)reader;

    while (size > 0 && offset < tar->source.size - TAR_END_SIZE) {
        size_t step = size;

        if (enter_member(tar, own, offset, err) < 0 ||
            read_member(tar, own, offset, out, &step, err) < 0)
            return -1;
        offset += step;
        out += step;
        size -= step;
    }
    memset(out, 0, size);
    return 0;
}

static void stop_tar(struct byte_reader *reader)
{
    struct tar_file_reader *own = (struct tar_file_reader *)reader;

    byte_reader_close(own->member);
    buffer_release(&own->header);
}

static void release_tar(struct byte_source *source)
{
    file_set_close(((struct tar_file *)source)->folder);
}

static int lay_out(struct tar_file *tar, struct buffer *header, struct error *err)
{
    const struct file_set *folder = tar->folder;
    struct hasher hasher;

    hasher_init(&hasher);
    hasher_add_text(&hasher, "tar");
    for (size_t i = 0; i < folder->count; i++) {
        const struct file_set_entry *file = &folder->files[i];

        if (make_header(tar, i, header, err) < 0)
            return -1;
        if (!checked_add(tar->starts[i], header->size + file->size + tar_padding(file->size),
                         &tar->starts[i + 1]) ||
            tar->starts[i + 1] > INT64_MAX - TAR_END_SIZE)
            return error_set(err, ERROR_TOO_LARGE, "the tar would have more than 2^63 bytes");
        hasher_add(&hasher, header->data, header->size);
        hasher_add(&hasher, &file->identity, sizeof file->identity);
    }
    tar->source.size = tar->starts[folder->count] + TAR_END_SIZE;
    tar->source.identity = hasher_finish(&hasher);
    return 0;
}

int tar_file_new(const struct view_inputs *inputs, const struct file_set *folder,
                 const struct byte_source **out, struct error *err)
{
    static const struct byte_source_ops ops = {sizeof(struct tar_file_reader), NULL, read_tar,
                                               stop_tar, release_tar};
    const struct version_row *row = &inputs->version->row;
    struct tar_file *tar =
        byte_source_new(&ops, sizeof *tar + (folder->count + 1) * sizeof *tar->starts, err);
    struct buffer header = {0};
    int rc;

    if (!tar)
        return -1;
    tar->folder = file_set_retain(folder);
    tar->mtime = (uint64_t)(row->committed_at ? row->committed_at : row->created_at) / 1000;
    rc = lay_out(tar, &header, err);
    buffer_release(&header);
    if (rc == 0)
        *out = &tar->source;
    else
        byte_source_close(&tar->source);
    return rc;
}
