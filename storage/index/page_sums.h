/* A checksum on each page of the SQLite index, kept by a layer between SQLite and its files.
 *
 * 1. The checksum is in a page's last PAGE_SUM_SIZE bytes, which SQLite is told to leave alone. An
 *    index that has no such room is passed through as it is.
 * 2. It is added when a page is written to the main file, and checked and zeroed when the page is
 *    read from there. The log has SQLite's own checksums, and its pages end in zeros.
 * 3. A page that ends in zeros is accepted, so another program may copy the log into the file.
 * 4. A page with one flipped bit is read as it was written. Any other bad page is a failed read. */
#ifndef STORAGE_INDEX_PAGE_SUMS_H
#define STORAGE_INDEX_PAGE_SUMS_H

#include <sqlite3.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    PAGE_SIZE = 4096, /* SQLite's default, which every index has. */
    PAGE_SUM_SIZE = 8,
    PAGE_ROOM_AT = 20, /* The byte of the file's header that gives the room at each page's end. */
};

/* What the connections to one index share. */
struct page_watch {
    /* The opener sets it, since the first page may be in the log or be written last. From then on
     * it follows the first page's PAGE_ROOM_AT. */
    atomic_bool has_sums;
    bool salvage;             /* A page that cannot be corrected is read as it is. */
    atomic_bool damaged;      /* A bad page was read, whether or not it could be corrected. */
    atomic_uint failed_reads; /* Those that the system refused, which say nothing of a page. */
};

/* As sqlite3_open_v2. `watch` must outlive the connection. */
int page_sums_open(const char *uri, int flags, struct page_watch *watch, sqlite3 **out);

struct page_repairs {
    uint64_t corrected, uncorrectable;
};

/* Writes again, with a right checksum, the pages that have none or can be corrected. With `accept`
 * it does so for the other bad pages too, as they are. The log must be empty, and nobody else may
 * be using the index. Returns an SQLite result code. */
int page_sums_rewrite(sqlite3 *handle, bool accept, struct page_repairs *out);

#endif
