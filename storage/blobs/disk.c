#include "storage/blobs/disk.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "base/mem.h"
#include "storage/blobs/mapped_file.h"
#include "storage/fs.h"

#define WITNESS_FILE "ckptd-witness"

enum {
    TRANSFERS = 4,
    MAX_MAPPED = 8192, /* An eighth of the kernel's default limit on mappings. */
};

struct disk {
    struct object_store base;
    struct data_dir *folder;
    /* The shelves whose own names are known to be durable. */
    atomic_bool durable[OBJECT_SHELVES];
};

struct object_path {
    char text[sizeof DATA_DIR_BLOBS + OBJECT_KEY_SIZE];
};

static struct object_path object_path(const char *key)
{
    struct object_path path;

    snprintf(path.text, sizeof path.text, DATA_DIR_BLOBS "/%.*s", OBJECT_KEY_SIZE - 1, key);
    return path;
}

static struct object_path shelf_path(const char *key)
{
    struct object_path path = object_path(key);

    path.text[sizeof DATA_DIR_BLOBS + OBJECT_SHELF_DIGITS] = '\0';
    return path;
}

static int root_of(const struct object_store *store)
{
    return ((const struct disk *)store)->folder->fd;
}

static void free_disk(struct object_store *store)
{
    free(store);
}

static int ready(struct object_store *store, struct error *err)
{
    struct stat status;

    if (fs_stat(root_of(store), "", &status, err) < 0)
        return -1;
    return status.st_nlink > 0 ? 0 : error_set(err, ERROR_IO, "the data folder was removed");
}

static int free_bytes(struct object_store *store, uint64_t *out, struct error *err)
{
    return data_dir_free_bytes(((struct disk *)store)->folder, out, err);
}

static int create(int root, const char *key, int *fd, struct error *err)
{
    struct object_path path = object_path(key), shelf = shelf_path(key);

    if (fs_open(root, path.text, O_WRONLY | O_CREAT | O_EXCL, fd, err) == 0)
        return 0;
    if (err->kind != ERROR_NOT_FOUND || fs_make_folder(root, DATA_DIR_BLOBS, err) < 0 ||
        fs_make_folder(root, shelf.text, err) < 0)
        return -1;
    return fs_open(root, path.text, O_WRONLY | O_CREAT | O_EXCL, fd, err);
}

static int put(struct object_store *store, struct object_write *write, struct bytes bytes,
               struct error *err)
{
    if (data_dir_require_room(((struct disk *)store)->folder, bytes.size, err) < 0 ||
        create(root_of(store), write->key, &write->fd, err) < 0)
        return -1;
    if (fs_write_direct(write->fd, bytes.data, bytes.size, err) < 0) {
        fs_close(&write->fd);
        return error_wrap(err, "storing a blob");
    }
    /* Starts on whatever went through the page cache. Any failure shows at the sync. */
    (void)sync_file_range(write->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return 0;
}

static int sync_shelf(struct disk *disk, const char *key, struct error *err)
{
    struct object_path shelf = shelf_path(key);
    atomic_bool *durable = &disk->durable[strtoul(key, NULL, 16) % OBJECT_SHELVES];
    int root = disk->folder->fd;

    if (fs_sync_folder(root, shelf.text, err) < 0)
        return -1;
    /* Needed even if the shelf existed: a process that died may not have synced its name. */
    if (!*durable && (fs_sync_folder(root, DATA_DIR_BLOBS, err) < 0 || fs_sync(root, err) < 0))
        return -1;
    *durable = true;
    return 0;
}

static int sync_writes(struct object_store *store, struct object_write *writes, struct error *err)
{
    int rc = 0;

    for (struct object_write *write = writes; write; write = write->next) {
        if (rc == 0)
            rc = fs_sync(write->fd, err);
        fs_close(&write->fd);
    }
    for (const struct object_write *write = writes; write && rc == 0; write = write->next) {
        if (!write->next || strncmp(write->key, write->next->key, OBJECT_SHELF_DIGITS) != 0)
            rc = sync_shelf((struct disk *)store, write->key, err);
    }
    return rc < 0 ? error_wrap(err, "storing a blob") : 0;
}

static int map_object(struct object_store *store, const char *key, size_t size, bool fresh,
                      struct object_map *out, struct error *err)
{
    struct object_path path = object_path(key);
    int fd = -1;
    int rc;

    if (fs_open(root_of(store), path.text, O_RDONLY, &fd, err) < 0)
        return err->kind == ERROR_NOT_FOUND ? error_set(err, ERROR_DAMAGED, "its file is missing")
                                            : -1;
    if (fresh)
        (void)posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    rc = mapped_file_open(fd, size, "file", out, err);
    fs_close(&fd);
    return rc;
}

static void unmap_object(struct object_store *store, struct object_map *map)
{
    (void)store;
    munmap((void *)map->bytes.data, map->bytes.size);
}

static bool unchanged(struct object_store *store, const char *key, const struct object_map *map)
{
    struct object_path path = object_path(key);

    return mapped_file_unchanged(root_of(store), path.text, map);
}

static int remove_object(struct object_store *store, const char *key, struct error *err)
{
    struct object_path path = object_path(key);

    return fs_remove(root_of(store), path.text, err);
}

struct shelf_listing {
    object_fn *each;
    void *context;
    const char *shelf;
};

static int list_object(int dir, const char *name, void *context, struct error *err)
{
    const struct shelf_listing *listing = context;
    char key[OBJECT_KEY_SIZE];
    struct stat status;

    if (snprintf(key, sizeof key, "%s/%s", listing->shelf, name) != OBJECT_KEY_SIZE - 1)
        return 0;
    if (fs_stat(dir, name, &status, err) < 0)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    return listing->each(
        &(struct listed_object){key, (uint64_t)status.st_size, status.st_mtim.tv_sec * 1000},
        listing->context, err);
}

static int list_shelf(int dir, const char *name, void *context, struct error *err)
{
    struct shelf_listing *listing = context;

    if (strlen(name) != OBJECT_SHELF_DIGITS || name[strspn(name, "0123456789abcdef")] != '\0')
        return 0;
    listing->shelf = name;
    return fs_list(dir, name, list_object, listing, err);
}

static int list_objects(struct object_store *store, object_fn *each, void *context,
                        struct error *err)
{
    struct shelf_listing listing = {.each = each, .context = context};
    struct stat status;

    if (fs_stat(root_of(store), DATA_DIR_BLOBS, &status, err) < 0)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    return fs_list(root_of(store), DATA_DIR_BLOBS, list_shelf, &listing, err);
}

static int read_witness(struct object_store *store, struct witness *witness, struct error *err)
{
    size_t size = 0;
    int fd = -1;
    int rc;

    if (fs_open(root_of(store), WITNESS_FILE, O_RDONLY, &fd, err) < 0)
        return -1;
    rc = fs_read(fd, witness->text, sizeof witness->text - 1, 0, &size, err);
    fs_close(&fd);
    return rc;
}

/* It is overwritten in place, within one sector, so a power cut leaves the old text or the new. */
static int write_witness(struct object_store *store, const struct witness *witness,
                         struct error *err)
{
    int root = root_of(store), fd = -1, rc = -1;
    struct stat status;

    if (fs_open(root, WITNESS_FILE, O_WRONLY | O_CREAT, &fd, err) == 0 &&
        fs_stat(fd, "", &status, err) == 0 && (status.st_size > 0 || fs_sync(root, err) == 0) &&
        fs_write(fd, witness->text, strlen(witness->text), 0, err) == 0)
        rc = fs_sync(fd, err);
    fs_close(&fd);
    return rc;
}

static const struct object_ops OPS = {
    .free = free_disk,
    .ready = ready,
    .free_bytes = free_bytes,
    .put = put,
    .sync = sync_writes,
    .map = map_object,
    .unmap = unmap_object,
    .unchanged = unchanged,
    .remove = remove_object,
    .list = list_objects,
    .read_witness = read_witness,
    .write_witness = write_witness,
};

int disk_objects_open(struct data_dir *folder, struct object_store **out, struct error *err)
{
    struct disk *disk = mem_alloc(1, sizeof *disk, err);

    if (!disk)
        return -1;
    disk->base = (struct object_store){&OPS, TRANSFERS, MAX_MAPPED};
    disk->folder = folder;
    *out = &disk->base;
    return 0;
}
