#include "tests/faults/platter.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "tests/unit/storage/scratch.h"

/* This runs on the store's own threads, where a cmocka assertion cannot. */
#define REQUIRE(condition) ((condition) ? (void)0 : (perror(#condition), abort()))

enum { MAX_NODES = 256, MAX_ENTRIES = 32 };

struct entry {
    char name[NAME_MAX + 1];
    struct node *node;
};

struct names {
    size_t count;
    struct entry entries[MAX_ENTRIES];
};

struct content {
    char *bytes;
    size_t size;
};

/* A file or folder, with what is durable of it. */
struct node {
    int fd; /* Held, so that no later file gets the same inode number. */
    ino_t inode;
    bool is_folder;
    struct content content;
    struct names names;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    char *root; /* NULL while nothing is modelled. */
    const char *ignored;
    void (*before_sync)(void);
    size_t ignored_count, node_count;
    struct node nodes[MAX_NODES];
} platter;

/* NULL if the name has just gone. Closing a file drops this process's locks on it, SQLite's too,
 * but no other process is there to notice. */
static struct node *node_at(int dir, const char *name)
{
    int fd = openat(dir, name, O_RDONLY);
    struct stat status;
    struct node *node;

    if (fd < 0)
        return NULL;
    REQUIRE(fstat(fd, &status) == 0);
    for (node = platter.nodes; node < platter.nodes + platter.node_count; node++) {
        if (node->inode == status.st_ino) {
            close(fd);
            return node;
        }
    }
    REQUIRE(platter.node_count++ < MAX_NODES);
    *node = (struct node){.fd = fd, .inode = status.st_ino, .is_folder = S_ISDIR(status.st_mode)};
    return node;
}

static void read_names(const struct node *folder, struct names *out)
{
    int fd = openat(folder->fd, ".", O_RDONLY);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);

    REQUIRE(listing);
    out->count = 0;
    for (const struct dirent *item = readdir(listing); item; item = readdir(listing)) {
        struct entry *entry = &out->entries[out->count];

        /* The reserve is large and means nothing. */
        if (item->d_name[0] == '.' || strcmp(item->d_name, "ckptd-reserve") == 0)
            continue;
        REQUIRE(out->count < MAX_ENTRIES);
        snprintf(entry->name, sizeof entry->name, "%s", item->d_name);
        entry->node = node_at(folder->fd, item->d_name);
        out->count += entry->node != NULL;
    }
    closedir(listing);
}

static struct content read_content(const struct node *file)
{
    struct stat status;
    char *bytes;
    ssize_t size;

    REQUIRE(fstat(file->fd, &status) == 0);
    bytes = malloc((size_t)status.st_size + 1);
    REQUIRE(bytes);
    size = pread(file->fd, bytes, (size_t)status.st_size, 0);
    REQUIRE(size >= 0);
    return (struct content){bytes, (size_t)size};
}

static void make_durable(const char *link, const char *path)
{
    struct node *node = node_at(AT_FDCWD, link);

    REQUIRE(node);
    platter.before_sync();
    if (platter.ignored && fnmatch(platter.ignored, path, FNM_PATHNAME) == 0) {
        platter.ignored_count++;
    } else if (node->is_folder) {
        read_names(node, &node->names);
    } else {
        free(node->content.bytes);
        node->content = read_content(node);
    }
}

int fsync(int fd)
{
    char link[64], path[PATH_MAX] = "";

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    REQUIRE(readlink(link, path, sizeof path - 1) > 0);
    pthread_mutex_lock(&lock);
    if (platter.root && text_starts_with(path, platter.root))
        make_durable(link, path + strlen(platter.root));
    pthread_mutex_unlock(&lock);
    return 0;
}

int fdatasync(int fildes)
{
    return fsync(fildes);
}

static void write_file(const char *path, const struct node *file, bool current)
{
    struct content content = current ? read_content(file) : file->content;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);

    REQUIRE(fd >= 0);
    REQUIRE(content.size == 0 || write(fd, content.bytes, content.size) == (ssize_t)content.size);
    close(fd);
    if (current)
        free(content.bytes);
}

static bool is_index(const struct entry *entry)
{
    return text_starts_with(entry->name, "index.db");
}

static void write_folder(const char *path, const struct node *folder, enum outage outage)
{
    struct names current;

    REQUIRE(mkdir(path, 0700) == 0);
    read_names(folder, &current);
    for (int ahead = 0; ahead < 2; ahead++) {
        const struct names *names = ahead ? &current : &folder->names;

        for (const struct entry *at = names->entries; at < names->entries + names->count; at++) {
            bool written = outage == OUTAGE_INDEX_AHEAD && is_index(at);
            struct path inner = path_join(path, at->name);

            if ((written || outage == OUTAGE_NAMES_AHEAD) != ahead)
                continue;
            if (at->node->is_folder)
                write_folder(inner.text, at->node, outage);
            else
                write_file(inner.text, at->node, written);
        }
    }
}

void platter_image(enum outage outage, const char *image)
{
    write_folder(image, &platter.nodes[0], outage);
}

void platter_begin(const char *root, const char *ignored, void (*before_sync)(void))
{
    platter.root = realpath(root, NULL);
    platter.ignored = ignored;
    platter.before_sync = before_sync;
    platter.ignored_count = 0;
    REQUIRE(platter.root && node_at(AT_FDCWD, root));
}

size_t platter_end(void)
{
    while (platter.node_count > 0) {
        struct node *node = &platter.nodes[--platter.node_count];

        close(node->fd);
        free(node->content.bytes);
    }
    free(platter.root);
    platter.root = NULL;
    return platter.ignored_count;
}
