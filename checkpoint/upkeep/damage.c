#include "checkpoint/upkeep/damage.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/metrics.h"
#include "base/table.h"
#include "checkpoint/record/file_record.h"
#include "checkpoint/upkeep/state.h"
#include "storage/blobs/reader.h"

enum { PAGE = 1024 };

void damage_release(struct damage *damage)
{
    arena_release(&damage->arena);
    *damage = (struct damage){0};
}

int damage_add(struct damage *damage, const struct audit_blob *blob, const char *reason,
               struct error *err)
{
    const char *copy = arena_strdup(&damage->arena, reason, err);

    if (!copy || arena_reserve(&damage->arena, &damage->bad, &damage->bad_capacity,
                               damage->bad_count + 1, sizeof *damage->bad, err) < 0)
        return -1;
    damage->bad[damage->bad_count++] = (struct bad_blob){*blob, copy};
    return 0;
}

int damage_check(struct store *store, struct damage *damage, const struct audit_blob *blob,
                 struct error *err)
{
    struct error cause;

    if (upkeep_check_stop(store->upkeep, err) < 0)
        return -1;
    damage->checked_blobs++;
    damage->checked_bytes += blob->size;
    metrics_add(COUNTER_SCRUBBED_BYTES, blob->size);
    if (blob_verify(store->storage, &blob->digest, &cause) == 0 || cause.kind == ERROR_NOT_FOUND)
        return 0;
    if (cause.kind == ERROR_DAMAGED || cause.kind == ERROR_IO)
        return damage_add(damage, blob, cause.message, err);
    *err = cause;
    return -1;
}

int damage_check_all(struct store *store, struct damage *damage, _Atomic uint64_t *progress,
                     struct error *err)
{
    struct arena arena = {0};
    struct audit_blobs page = {.count = PAGE};
    int64_t after = 0;
    int rc = 0;

    while (rc == 0 && page.count == PAGE) {
        arena_reset(&arena);
        rc = index_blobs_page(store->index, after, PAGE, &arena, &page, err);
        for (size_t i = 0; rc == 0 && i < page.count; i++) {
            rc = damage_check(store, damage, &page.items[i], err);
            after = page.items[i].seq;
            if (progress)
                *progress += page.items[i].size;
        }
    }
    arena_release(&arena);
    return rc;
}

struct names {
    const char **items;
    size_t count, capacity;
};

struct naming {
    struct store *store;
    const struct damage *damage;
    struct arena arena;
    struct table digests;    /* Of the bad blobs. */
    struct table files;      /* The keys of those in `users`. */
    struct blob_user *users; /* The files that have one. */
    size_t user_count, user_capacity;
};

static int add_name(struct naming *naming, struct names *names, const char *name, struct error *err)
{
    const char *copy = arena_strdup(&naming->arena, name, err);

    if (!copy || arena_reserve(&naming->arena, &names->items, &names->capacity, names->count + 1,
                               sizeof *names->items, err) < 0)
        return -1;
    names->items[names->count++] = copy;
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static json_t *sorted_and_distinct(struct names *names)
{
    json_t *array = json_array();

    if (names->count > 0)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
    for (size_t i = 0; i < names->count; i++) {
        if (i == 0 || strcmp(names->items[i], names->items[i - 1]) != 0)
            json_push(&array, json_lossy_string(names->items[i]));
    }
    return array;
}

static bool is_hit(const struct naming *naming, const struct file_map *map,
                   const struct piece *piece)
{
    size_t first, end;

    file_map_blob_range(map, piece->location, piece_reach(piece), &first, &end);
    while (first < end &&
           !table_get(&naming->digests, &map->blobs[first].digest, DIGEST_SIZE, NULL))
        first++;
    return first < end;
}

static int add_tensors(struct naming *naming, int64_t file, struct names *tensors,
                       struct error *err)
{
    struct file_record *record = NULL;
    int rc = 0;

    /* A file that is still arriving has no record; it is named without its tensors. */
    if (file_record_load(naming->store->index, file, &record, err) < 0)
        return err->kind == ERROR_NOT_FOUND || err->kind == ERROR_DAMAGED ? 0 : -1;
    for (size_t i = 0; rc == 0 && i < record->piece_count; i++) {
        if (is_hit(naming, &record->map, &record->pieces[i]))
            rc = add_name(naming, tensors, record->pieces[i].tensor.name, err);
    }
    file_record_free(record);
    return rc;
}

static int describe_version(struct naming *naming, const struct blob_user *users, size_t count,
                            json_t **list, struct error *err)
{
    struct names files = {0}, tensors = {0};
    struct version_row row;
    json_t *entry;

    if (index_version_get(naming->store->index, users[0].version, &row, err) < 0)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    if ((naming->damage->run && strcmp(row.run, naming->damage->run) != 0) ||
        (naming->damage->version != 0 && row.seq != naming->damage->version))
        return 0;
    for (size_t i = 0; i < count; i++) {
        if (add_name(naming, &files, users[i].path, err) < 0 ||
            add_tensors(naming, users[i].file, &tensors, err) < 0)
            return -1;
    }
    entry = json_object();
    json_put(&entry, "run", json_lossy_string(row.run));
    json_put(&entry, "version", json_lossy_string(row.name));
    json_put(&entry, "id", row.id[0] ? json_lossy_string(row.id) : json_null());
    json_put(&entry, "files", sorted_and_distinct(&files));
    json_put(&entry, "tensors", sorted_and_distinct(&tensors));
    json_push(list, entry);
    return 0;
}

static int add_users(struct naming *naming, const struct audit_blob *blob, struct error *err)
{
    struct blob_user *users = NULL;
    size_t count = 0;

    if (table_put(&naming->digests, &blob->digest, DIGEST_SIZE, 0, err) < 0 ||
        index_blob_users(naming->store->index, blob->seq, &naming->arena, &users, &count, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        if (table_get(&naming->files, &users[i].file, sizeof users[i].file, NULL))
            continue;
        if (table_put(&naming->files, &users[i].file, sizeof users[i].file, 0, err) < 0 ||
            arena_reserve(&naming->arena, &naming->users, &naming->user_capacity,
                          naming->user_count + 1, sizeof *users, err) < 0)
            return -1;
        naming->users[naming->user_count++] = users[i];
    }
    return 0;
}

static int compare_versions(const void *a, const void *b)
{
    int64_t left = ((const struct blob_user *)a)->version;
    int64_t right = ((const struct blob_user *)b)->version;

    return (left > right) - (left < right);
}

static int describe_all(struct naming *naming, json_t **list, struct error *err)
{
    const struct damage *damage = naming->damage;

    for (size_t i = 0; i < damage->bad_count; i++) {
        if (add_users(naming, &damage->bad[i].blob, err) < 0)
            return -1;
    }
    if (naming->user_count > 0)
        qsort(naming->users, naming->user_count, sizeof *naming->users, compare_versions);
    for (size_t first = 0, end = 0; first < naming->user_count; first = end) {
        while (end < naming->user_count &&
               naming->users[end].version == naming->users[first].version)
            end++;
        if (describe_version(naming, naming->users + first, end - first, list, err) < 0)
            return -1;
    }
    return 0;
}

int damage_describe(struct store *store, const struct damage *damage, json_t **out,
                    struct error *err)
{
    struct naming naming = {.store = store, .damage = damage};
    json_t *list = json_array();
    int rc = describe_all(&naming, &list, err);

    table_release(&naming.digests);
    table_release(&naming.files);
    arena_release(&naming.arena);
    if (rc < 0) {
        json_decref(list);
        return -1;
    }
    return json_take(list, out, err);
}
