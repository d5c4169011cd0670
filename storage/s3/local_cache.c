#include "storage/s3/local_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>

#include "base/digest.h"
#include "base/mem.h"
#include "base/metrics.h"
#include "storage/blobs/mapped_file.h"
#include "storage/fs.h"

enum { BUCKETS = 1 << 16, MOST_IN_MEMORY = 64 };

struct local_copy {
    char key[OBJECT_KEY_SIZE];
    size_t size;
    unsigned maps;
    bool in_table;
    struct local_copy *chain;
    TAILQ_ENTRY(local_copy) link; /* While it is in the table and not mapped. */
};

struct local_cache {
    struct data_dir *folder;
    local_fetch_fn *fetch;
    void *context;
    uint64_t limit;
    atomic_uint in_memory;
    pthread_mutex_t lock;
    uint64_t used;
    TAILQ_HEAD(, local_copy) idle; /* The least recently used first. */
    struct local_copy *buckets[BUCKETS];
};

struct copy_path {
    char text[sizeof DATA_DIR_CACHE + OBJECT_KEY_SIZE];
};

/* The folder is flat: the key's slash becomes a dot. */
static struct copy_path path_of(const char *key)
{
    struct copy_path path;

    snprintf(path.text, sizeof path.text, DATA_DIR_CACHE "/%.*s", OBJECT_KEY_SIZE - 1, key);
    path.text[sizeof DATA_DIR_CACHE + OBJECT_SHELF_DIGITS] = '.';
    return path;
}

/* The functions from here to `enlist` are called with the lock. */
static struct local_copy **slot_of(struct local_cache *cache, const char *key)
{
    struct local_copy **slot = &cache->buckets[checksum_of(key, strlen(key)) % BUCKETS];

    while (*slot && strcmp((*slot)->key, key) != 0)
        slot = &(*slot)->chain;
    return slot;
}

static void pin(struct local_cache *cache, struct local_copy *copy)
{
    if (copy->maps++ == 0)
        TAILQ_REMOVE(&cache->idle, copy, link);
}

static void unpin(struct local_cache *cache, struct local_copy *copy)
{
    if (--copy->maps > 0)
        return;
    if (!copy->in_table) {
        cache->used -= copy->size;
        free(copy);
        return;
    }
    TAILQ_INSERT_TAIL(&cache->idle, copy, link);
}

static bool drop(struct local_cache *cache, const char *key)
{
    struct local_copy **slot = slot_of(cache, key), *copy = *slot;
    struct copy_path path = path_of(key);
    struct error ignored; /* A file that stays is counted again at the next start. */

    if (!copy)
        return false;
    (void)fs_remove(cache->folder->fd, path.text, &ignored);
    pin(cache, copy);
    *slot = copy->chain;
    copy->in_table = false;
    unpin(cache, copy);
    return true;
}

static void shrink(struct local_cache *cache, uint64_t limit)
{
    while (cache->used > limit && !TAILQ_EMPTY(&cache->idle)) {
        char key[OBJECT_KEY_SIZE];

        memcpy(key, TAILQ_FIRST(&cache->idle)->key, sizeof key);
        drop(cache, key);
    }
}

/* The new copy is pinned, and there must be no other of its key. */
static struct local_copy *enlist(struct local_cache *cache, const char *key, size_t size,
                                 struct error *err)
{
    struct local_copy *copy = mem_alloc(1, sizeof *copy, err);

    if (!copy)
        return NULL;
    *copy = (struct local_copy){.size = size, .maps = 1, .in_table = true};
    snprintf(copy->key, sizeof copy->key, "%s", key);
    *slot_of(cache, key) = copy;
    cache->used += size;
    return copy;
}

static void let_go(struct local_cache *cache, struct local_copy *copy)
{
    pthread_mutex_lock(&cache->lock);
    unpin(cache, copy);
    shrink(cache, cache->limit);
    pthread_mutex_unlock(&cache->lock);
}

bool local_cache_drop(struct local_cache *cache, const char *key)
{
    bool found;

    pthread_mutex_lock(&cache->lock);
    found = drop(cache, key);
    pthread_mutex_unlock(&cache->lock);
    return found;
}

/* Maps a copy that the caller has pinned. The caller does not unpin it, even after a failure. */
static int map_copy(struct local_cache *cache, struct local_copy *copy, size_t size,
                    struct object_map *out, struct error *err)
{
    struct copy_path path = path_of(copy->key);
    int fd = -1;
    int rc = fs_open(cache->folder->fd, path.text, O_RDONLY, &fd, err);

    if (rc == 0)
        rc = mapped_file_open(fd, size, "object", out, err);
    fs_close(&fd);
    if (rc == 0)
        out->copy = copy;
    else
        let_go(cache, copy);
    return rc;
}

static int fetch_to_disk(struct local_cache *cache, const char *key, size_t size,
                         struct object_map *out, struct error *err)
{
    char *scratch = data_dir_scratch_path(cache->folder, err);
    struct copy_path path = path_of(key);
    struct local_copy *copy = NULL;
    struct error ignored;
    int fd = -1;

    if (scratch && data_dir_require_room(cache->folder, size, err) == 0 &&
        fs_open(AT_FDCWD, scratch, O_WRONLY | O_CREAT | O_EXCL, &fd, err) == 0 &&
        cache->fetch(cache->context, key, size, fd, err) == 0) {
        pthread_mutex_lock(&cache->lock);
        drop(cache, key);
        if (fs_rename(cache->folder->fd, scratch, path.text, err) == 0)
            copy = enlist(cache, key, size, err);
        shrink(cache, cache->limit);
        pthread_mutex_unlock(&cache->lock);
    }
    if (fd >= 0 && !copy)
        (void)fs_remove(AT_FDCWD, scratch, &ignored);
    fs_close(&fd);
    free(scratch);
    return copy ? map_copy(cache, copy, size, out, err) : -1;
}

static int fetch_to_memory(struct local_cache *cache, const char *key, size_t size,
                           struct object_map *out, struct error *err)
{
    int fd = -1, rc = -1;

    if (cache->in_memory++ >= MOST_IN_MEMORY)
        (void)error_set(err, ERROR_UNAVAILABLE,
                        "the cache in --data takes no more blobs; give it a disk with room");
    else if ((fd = memfd_create("blob", MFD_CLOEXEC)) < 0)
        (void)error_set_errno(err, errno, "making room for a blob");
    else if (cache->fetch(cache->context, key, size, fd, err) == 0)
        rc = mapped_file_open(fd, size, "object", out, err);
    fs_close(&fd);
    if (rc < 0)
        cache->in_memory--;
    return rc;
}

/* If the disk is full, the cache evicts copies and tries again. If that fails too, the object is
 * read without the cache. */
static int fetch(struct local_cache *cache, const char *key, size_t size, struct object_map *out,
                 struct error *err)
{
    metrics_add(COUNTER_CACHE_MISSES, 1);
    for (int tries = 0; tries < 2; tries++) {
        if (fetch_to_disk(cache, key, size, out, err) == 0)
            return 0;
        if (err->kind != ERROR_NO_SPACE && err->kind != ERROR_IO && err->kind != ERROR_NOT_FOUND)
            return -1;
        pthread_mutex_lock(&cache->lock);
        shrink(cache, cache->used - cache->used / 8);
        pthread_mutex_unlock(&cache->lock);
    }
    return fetch_to_memory(cache, key, size, out, err);
}

int local_cache_map(struct local_cache *cache, const char *key, size_t size, bool fresh,
                    struct object_map *out, struct error *err)
{
    struct local_copy *copy;

    /* A scrub reads everything once, and must not push out what pods read. */
    if (cache->folder->read_only || (fresh && !local_cache_drop(cache, key)))
        return fetch_to_memory(cache, key, size, out, err);
    pthread_mutex_lock(&cache->lock);
    copy = *slot_of(cache, key);
    if (copy)
        pin(cache, copy);
    pthread_mutex_unlock(&cache->lock);
    if (!copy || map_copy(cache, copy, size, out, err) < 0)
        return fetch(cache, key, size, out, err);
    metrics_add(COUNTER_CACHE_HITS, 1);
    return 0;
}

void local_cache_unmap(struct local_cache *cache, struct object_map *map)
{
    munmap((void *)map->bytes.data, map->bytes.size);
    if (map->copy)
        let_go(cache, map->copy);
    else
        cache->in_memory--;
}

bool local_cache_unchanged(struct local_cache *cache, const char *key, const struct object_map *map)
{
    struct copy_path path = path_of(key);

    return !map->copy || mapped_file_unchanged(cache->folder->fd, path.text, map);
}

static int adopt(int dir, const char *name, void *context, struct error *err)
{
    struct local_cache *cache = context;
    char key[OBJECT_KEY_SIZE];
    struct digest digest;
    struct stat status;
    struct local_copy *copy;

    if (snprintf(key, sizeof key, "%s", name) != OBJECT_KEY_SIZE - 1 ||
        key[OBJECT_SHELF_DIGITS] != '.')
        return 0;
    key[OBJECT_SHELF_DIGITS] = '/';
    if (!object_key_parse(key, NULL, &digest))
        return 0;
    if (fs_stat(dir, name, &status, err) < 0)
        return -1;
    copy = enlist(cache, key, (size_t)status.st_size, err);
    if (!copy)
        return -1;
    unpin(cache, copy);
    return 0;
}

static int take_stock(struct local_cache *cache, uint64_t limit, struct error *err)
{
    uint64_t free_bytes = 0;

    if (fs_make_folder(cache->folder->fd, DATA_DIR_CACHE, err) < 0 ||
        fs_list(cache->folder->fd, DATA_DIR_CACHE, adopt, cache, err) < 0 ||
        data_dir_free_bytes(cache->folder, &free_bytes, err) < 0)
        return -1;
    cache->limit = limit ? limit : (cache->used + free_bytes) / 2;
    shrink(cache, cache->limit);
    return 0;
}

int local_cache_open(struct data_dir *folder, uint64_t limit, local_fetch_fn *fetch_object,
                     void *context, struct local_cache **out, struct error *err)
{
    struct local_cache *cache = mem_alloc(1, sizeof *cache, err);

    if (!cache)
        return -1;
    cache->folder = folder;
    cache->fetch = fetch_object;
    cache->context = context;
    TAILQ_INIT(&cache->idle);
    pthread_mutex_init(&cache->lock, NULL);
    if (!folder->read_only && take_stock(cache, limit, err) < 0) {
        local_cache_free(cache);
        return error_wrap(err, "opening the cache");
    }
    *out = cache;
    return 0;
}

void local_cache_free(struct local_cache *cache)
{
    if (!cache)
        return;
    for (struct local_copy *copy = TAILQ_FIRST(&cache->idle), *next; copy; copy = next) {
        next = TAILQ_NEXT(copy, link);
        free(copy);
    }
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

uint64_t local_cache_limit(const struct local_cache *cache)
{
    return cache->limit;
}
