/* The inside of a storage, for storage/ alone. */
#ifndef STORAGE_PARTS_H
#define STORAGE_PARTS_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "storage/blobs/objects.h"
#include "storage/cluster.h"
#include "storage/data_dir.h"
#include "storage/index/migrate.h"
#include "storage/storage.h"

enum { OWNER_SIZE = 17 };

struct storage {
    /* These never change once it is open. */
    struct data_dir *folder;
    struct object_store *objects;
    struct index *index;
    struct cluster *cluster; /* NULL if this process has the index to itself. */
    struct blob_cache *cache;
    struct pipeline *pipeline; /* NULL if read-only or under repair. */
    struct budget *budget;
    uint64_t max_bytes;
    bool read_only;
    char store_id[STORE_ID_SIZE];
    char owner[OWNER_SIZE];

    pthread_mutex_t leases_lock;
    LIST_HEAD(, lease) leases;
    struct reads *reads;

    pthread_mutex_t recoded_lock;
    LIST_HEAD(, recoded_digest) recoded; /* Blobs that are getting a new object; see recode.h. */

    pthread_mutex_t witness_lock;
    int64_t witnessed; /* The count that the witness is known to have; -1 if there is none. */
    bool witness_failed;
    const char *_Atomic logged_fault; /* What the log last said is wrong with the index. */
    int64_t inspection_due;           /* The collector's own, on the steady clock. */

    atomic_uint snapshots;   /* While one is open, no object is removed. */
    atomic_bool has_orphans; /* A failure may have left objects that no row names. */
    atomic_bool ran_out;     /* An upload was refused for want of space. */
};

/* Whether this process holds a lease on the version. */
bool lease_is_held(struct storage *storage, int64_t version);

#endif
