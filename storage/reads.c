#include "storage/reads.h"

#include "base/clock.h"
#include "base/mem.h"
#include "storage/index/retention.h"
#include "storage/parts.h"

enum { SPARED_MS = 10 * 60 * 1000, WRITE_EVERY_MS = 60 * 1000, SLOTS = 1024 };

/* A version has the slot of its number. Two that share one only write more often. */
struct read_slot {
    int64_t version;
    int64_t tried_at; /* On the steady clock. Every later read came within WRITE_EVERY_MS. */
    bool unwritten;
};

struct reads {
    pthread_mutex_t lock;
    atomic_bool has_unwritten;
    struct read_slot slots[SLOTS];
};

int reads_new(struct reads **out, struct error *err)
{
    struct reads *reads = mem_alloc(1, sizeof *reads, err);

    if (!reads)
        return -1;
    reads->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    *out = reads;
    return 0;
}

static int write_row(struct db *db, void *context, struct error *err)
{
    const struct read_slot *read = context;
    int64_t left = read->tried_at + WRITE_EVERY_MS + SPARED_MS - clock_steady_ms();

    return left > 0 ? retention_spare(db, read->version, left, err) : 0;
}

static bool try_write(struct storage *storage, struct read_slot read)
{
    struct reads *reads = storage->reads;
    struct read_slot *slot = &reads->slots[read.version % SLOTS];
    struct error ignored;

    if ((storage->cluster
             ? storage->cluster->write_aside(storage->cluster, write_row, &read, &ignored)
             : db_transact(storage->index, DB_WRITE_LAZY, write_row, &read, &ignored)) == 0)
        return true;
    pthread_mutex_lock(&reads->lock);
    slot->unwritten |= slot->version == read.version;
    reads->has_unwritten = true;
    pthread_mutex_unlock(&reads->lock);
    return false;
}

void reads_note(struct storage *storage, int64_t version)
{
    struct reads *reads = storage->reads;
    struct read_slot *slot = &reads->slots[version % SLOTS];
    struct read_slot read = {version, clock_steady_ms(), false};

    pthread_mutex_lock(&reads->lock);
    bool due = slot->version != version || read.tried_at - slot->tried_at >= WRITE_EVERY_MS;

    if (due)
        *slot = read;
    pthread_mutex_unlock(&reads->lock);
    if (due)
        try_write(storage, read);
}

void reads_flush(struct storage *storage)
{
    struct reads *reads = storage->reads;
    bool goes_on = atomic_exchange(&reads->has_unwritten, false);

    for (size_t i = 0; goes_on && i < SLOTS; i++) {
        pthread_mutex_lock(&reads->lock);
        struct read_slot read = reads->slots[i];

        reads->slots[i].unwritten = false;
        pthread_mutex_unlock(&reads->lock);
        goes_on = !read.unwritten || try_write(storage, read);
    }
}
