#include "checkpoint/export/byte_source.h"

#include <assert.h>
#include <string.h>

#include "base/budget.h"
#include "base/checked.h"
#include "base/mem.h"
#include "checkpoint/record/file_reader.h"

int byte_source_read(struct byte_source *content, uint64_t offset, void *out, size_t size,
                     struct error *err)
{
    assert(offset <= content->size && size <= content->size - offset);
    return size > 0 ? content->read(content, offset, out, size, err) : 0;
}

void byte_source_close(struct byte_source *content)
{
    if (content)
        content->close(content);
}

int byte_source_scan(struct byte_source *content, struct budget *budget, uint64_t offset,
                     uint64_t size, byte_source_visitor *visit, void *context, struct error *err)
{
    if (size == 0)
        return 0;

    uint8_t *block = budget_take(budget, READ_BLOCK_SIZE, READ_BUDGET_WAIT_MS, err);
    int rc = block ? 0 : -1;

    for (uint64_t done = 0; rc == 0 && done < size; done += READ_BLOCK_SIZE) {
        size_t step = min_u64(size - done, READ_BLOCK_SIZE);

        rc = byte_source_read(content, offset + done, block, step, err);
        if (rc == 0)
            visit(context, (struct bytes){block, step});
    }
    budget_return(budget, block, READ_BLOCK_SIZE);
    return rc;
}

struct literal {
    struct byte_source content;
    const uint8_t *data;
};

static int read_literal(struct byte_source *content, uint64_t offset, uint8_t *out, size_t size,
                        struct error *err)
{
    (void)err;
    memcpy(out, ((struct literal *)content)->data + offset, size);
    return 0;
}

static void close_literal(struct byte_source *content)
{
    free(content);
}

int byte_source_open_literal(struct bytes bytes, struct byte_source **out, struct error *err)
{
    struct literal *literal = mem_alloc(1, sizeof *literal, err);
    struct hasher hasher;

    if (!literal)
        return -1;
    hasher_init(&hasher);
    hasher_add_text(&hasher, "literal");
    hasher_add(&hasher, bytes.data, bytes.size);
    literal->content = (struct byte_source){read_literal, close_literal, bytes.size, bytes.size,
                                            hasher_finish(&hasher)};
    literal->data = bytes.data;
    *out = &literal->content;
    return 0;
}

struct original {
    struct byte_source content;
    struct index *index;
    int64_t file;
    struct file_record *record;
    struct file_reader reader;
};

static int read_original(struct byte_source *content, uint64_t offset, uint8_t *out, size_t size,
                         struct error *err)
{
    struct original *original = (struct original *)content;

    if (!original->record &&
        file_record_load(original->index, original->file, &original->record, err) < 0)
        return -1;
    if (original->record->bytes != content->size)
        return error_set(err, ERROR_DAMAGED, "the index gives two sizes for one file");
    return file_reader_original(&original->reader, original->record, offset, out, size, err);
}

static void close_original(struct byte_source *content)
{
    struct original *original = (struct original *)content;

    file_reader_release(&original->reader);
    file_record_free(original->record);
    free(original);
}

int byte_source_open_original(struct store *store, const struct file_row *file,
                              struct byte_source **out, struct error *err)
{
    struct original *original = mem_alloc(1, sizeof *original, err);
    uint64_t size = (uint64_t)file->bytes;

    if (!original)
        return -1;
    /* The file's own digest, so that a hub cache keeps one copy of what versions share. */
    original->content =
        (struct byte_source){read_original, close_original, size, size, file->digest};
    original->index = store->index;
    original->file = file->seq;
    file_reader_init(&original->reader, store, (struct bytes){0});
    *out = &original->content;
    return 0;
}
