#include "checkpoint/export/byte_source.h"

#include <assert.h>
#include <string.h>

#include "base/account.h"
#include "base/checked.h"
#include "base/mem.h"
#include "checkpoint/plan/byte_plan.h"
#include "checkpoint/plan/cached_record.h"

static void destroy_source(struct cached *cached)
{
    struct byte_source *source = CACHED_OWNER(cached, struct byte_source, cached);

    if (source->ops->release)
        source->ops->release(source);
    mem_free(source);
}

void *byte_source_new(const struct byte_source_ops *ops, size_t size, struct error *err)
{
    struct byte_source *source = mem_alloc(1, size, err);

    if (source) {
        source->ops = ops;
        cached_init(&source->cached, destroy_source);
        source->cached.bytes = size;
    }
    return source;
}

const struct byte_source *byte_source_retain(const struct byte_source *source)
{
    cached_retain((struct cached *)&source->cached);
    return source;
}

void byte_source_close(const struct byte_source *source)
{
    if (source)
        cached_release((struct cached *)&source->cached);
}

struct source_load {
    const struct view_inputs *inputs;
    byte_source_build *build;
    const void *what;
    const struct digest *key;
    struct cached *found;
};

static int load_source(void *context, struct cached **out, struct error *err)
{
    const struct source_load *load = context;
    const struct byte_source *source;

    if (load->build(load->inputs, load->what, &source, err) < 0)
        return -1;
    *out = (struct cached *)&source->cached;
    return 0;
}

static int get_source(void *context, struct error *err)
{
    struct source_load *load = context;

    return cache_get(load->inputs->store->cache, load->key, load_source, load, &load->found, err);
}

int byte_source_open(const struct view_inputs *inputs, const struct digest *key,
                     byte_source_build *build, const void *what, const struct byte_source **out,
                     struct error *err)
{
    struct source_load load = {inputs, build, what, key, NULL};

    if (account_insist(inputs->store->budget, get_source, &load, err) < 0)
        return -1;
    *out = CACHED_OWNER(load.found, struct byte_source, cached);
    return 0;
}

int byte_reader_open(const struct byte_source *source, const struct view_inputs *inputs,
                     struct byte_reader **out, struct error *err)
{
    struct byte_reader *reader = mem_alloc(1, source->ops->reader_size, err);

    if (!reader)
        return -1;
    *reader = (struct byte_reader){byte_source_retain(source), inputs, source->size};
    if (source->ops->start && source->ops->start(reader, err) < 0) {
        byte_reader_close(reader);
        return -1;
    }
    *out = reader;
    return 0;
}

void byte_reader_close(struct byte_reader *reader)
{
    if (!reader)
        return;
    if (reader->source->ops->stop)
        reader->source->ops->stop(reader);
    byte_source_close(reader->source);
    mem_free(reader);
}

int byte_reader_read(struct byte_reader *reader, uint64_t offset, void *out, size_t size,
                     struct error *err)
{
    const struct byte_source *source = reader->source;

    assert(offset <= source->size && size <= source->size - offset);
    return size > 0 ? source->ops->read(reader, offset, out, size, err) : 0;
}

int byte_reader_scan(struct byte_reader *reader, uint64_t offset, uint64_t size,
                     byte_reader_visitor *visit, void *context, struct error *err)
{
    if (size == 0)
        return 0;

    struct budget *budget = reader->inputs->store->budget;
    uint8_t *block = account_take(budget, READ_BLOCK_SIZE, err);
    uint64_t end = reader->end;
    int rc = block ? 0 : -1;

    reader->end = offset + size;
    for (uint64_t done = 0; rc == 0 && done < size; done += READ_BLOCK_SIZE) {
        size_t step = min_u64(size - done, READ_BLOCK_SIZE);

        rc =
            account_check(err) < 0 ? -1 : byte_reader_read(reader, offset + done, block, step, err);
        if (rc == 0)
            visit(context, (struct bytes){block, step});
    }
    reader->end = end;
    budget_return(budget, block, READ_BLOCK_SIZE);
    return rc;
}

struct literal {
    struct byte_source source;
    uint8_t data[];
};

static int read_literal(struct byte_reader *reader, uint64_t offset, uint8_t *out, size_t size,
                        struct error *err)
{
    (void)err;
    memcpy(out, ((const struct literal *)reader->source)->data + offset, size);
    return 0;
}

int byte_source_new_literal(struct bytes bytes, const struct byte_source **out, struct error *err)
{
    static const struct byte_source_ops ops = {sizeof(struct byte_reader), .read = read_literal};
    struct literal *literal = byte_source_new(&ops, sizeof *literal + bytes.size, err);
    struct hasher hasher;

    if (!literal)
        return -1;
    if (bytes.size > 0)
        memcpy(literal->data, bytes.data, bytes.size);
    hasher_init(&hasher);
    hasher_add_text(&hasher, "literal");
    hasher_add(&hasher, bytes.data, bytes.size);
    literal->source.size = bytes.size;
    literal->source.identity = hasher_finish(&hasher);
    *out = &literal->source;
    return 0;
}

struct original {
    struct byte_source source;
    struct file_row file; /* With only what cached_record_open reads. */
    char format[];
};

struct original_reader {
    struct byte_reader reader;
    struct cached_record *cached;
    struct file_reader file;
};

static int start_original(struct byte_reader *reader, struct error *err)
{
    (void)err;
    file_reader_init(&((struct original_reader *)reader)->file, reader->inputs->store,
                     (struct bytes){0});
    return 0;
}

static int read_original(struct byte_reader *reader, uint64_t offset, uint8_t *out, size_t size,
                         struct error *err)
{
    const struct original *original = (const struct original *)reader->source;
    struct original_reader *own = (struct original_reader *)reader;

    if (!own->cached &&
        cached_record_open(reader->inputs->store, &original->file, &own->cached, err) < 0)
        return -1;
    if (own->cached->record->bytes != original->source.size)
        return error_set(err, ERROR_DAMAGED, "the index gives two sizes for one file");
    return file_reader_original(&own->file, own->cached->record, offset, out, size, err);
}

static void stop_original(struct byte_reader *reader)
{
    struct original_reader *own = (struct original_reader *)reader;

    file_reader_release(&own->file);
    cached_record_close(own->cached);
}

int byte_source_new_original(const struct file_row *file, const struct byte_source **out,
                             struct error *err)
{
    static const struct byte_source_ops ops = {sizeof(struct original_reader), start_original,
                                               read_original, stop_original, NULL};
    size_t format_size = strlen(file->format) + 1;
    struct original *original = byte_source_new(&ops, sizeof *original + format_size, err);

    if (!original)
        return -1;
    memcpy(original->format, file->format, format_size);
    original->file =
        (struct file_row){.seq = file->seq, .format = original->format, .digest = file->digest};
    original->source.size = (uint64_t)file->bytes;
    /* The file's own digest, so that a hub cache keeps one copy of what versions share. */
    original->source.identity = file->digest;
    *out = &original->source;
    return 0;
}
