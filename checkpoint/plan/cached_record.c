#include "checkpoint/plan/cached_record.h"

#include "base/account.h"
#include "base/mem.h"

struct record_load {
    struct store *store;
    int64_t file;
    struct digest key;
    struct cached *found;
};

static void destroy_record(struct cached *cached)
{
    struct cached_record *record = CACHED_OWNER(cached, struct cached_record, cached);

    file_record_free(record->record);
    mem_free(record);
}

static int load_record(void *context, struct cached **out, struct error *err)
{
    const struct record_load *load = context;
    struct cached_record *record = mem_alloc(1, sizeof *record, err);

    if (!record || file_record_load(load->store->index, load->file, &record->record, err) < 0) {
        mem_free(record);
        return -1;
    }
    cached_init(&record->cached, destroy_record);
    record->cached.bytes = record->record->arena.bytes;
    *out = &record->cached;
    return 0;
}

static int get_record(void *context, struct error *err)
{
    struct record_load *load = context;

    return cache_get(load->store->cache, &load->key, load_record, load, &load->found, err);
}

int cached_record_open(struct store *store, const struct file_row *file, struct cached_record **out,
                       struct error *err)
{
    struct record_load load = {.store = store, .file = file->seq};
    struct hasher hasher;

    /* The same bytes have another record, and another format, if they came without their key. */
    hasher_init(&hasher);
    hasher_add_text(&hasher, "file record");
    hasher_add_u64(&hasher, (uint64_t)file->seq);
    hasher_add(&hasher, &file->digest, sizeof file->digest);
    hasher_add_text(&hasher, file->format);
    load.key = hasher_finish(&hasher);
    if (account_insist(store->budget, get_record, &load, err) < 0)
        return -1;
    *out = CACHED_OWNER(load.found, struct cached_record, cached);
    return 0;
}

void cached_record_close(struct cached_record *record)
{
    if (record)
        cached_release(&record->cached);
}
