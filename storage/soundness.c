#include "storage/soundness.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/digest.h"
#include "base/log.h"
#include "base/text.h"
#include "storage/index/audit.h"
#include "storage/index/write_count.h"
#include "storage/parts.h"

enum { COUNT_DIGITS = 19 };

#define WAY_OUT "; nothing is removed until you stop the server and run ckptd fsck --repair"

int soundness_require(struct storage *storage, struct error *err)
{
    const char *fault = NULL;

    if (index_is_damaged(storage->index))
        fault = "the index is damaged" WAY_OUT;
    else if (index_write_count(storage->index)->gone_back)
        fault = "the index has gone back in time and lacks acknowledged writes" WAY_OUT;
    if (atomic_exchange(&storage->logged_fault, fault) != fault && fault && storage->pipeline)
        log_message(LOG_ERROR, "%s", fault);
    return fault ? error_set(err, ERROR_DAMAGED, "%s", fault) : 0;
}

/* "STORE-ID COUNT CHECKSUM". Its length never changes, so rewriting it needs no free space. */
static struct witness witness_of(const struct storage *storage, int64_t count)
{
    struct witness witness = {.store_id = storage->store_id};
    size_t size = (size_t)snprintf(witness.text, sizeof witness.text, "%s %0*" PRId64 " ",
                                   storage->store_id, COUNT_DIGITS, count);

    snprintf(witness.text + size, sizeof witness.text - size, "%016" PRIx64 "\n",
             checksum_of(witness.text, size));
    return witness;
}

/* *count is -1 if there is no witness. One that is damaged says nothing about the index. */
static int read_count(struct storage *storage, int64_t *count, struct error *err)
{
    struct witness found = {.store_id = storage->store_id};
    uint64_t number = 0;

    *count = -1;
    if (storage->objects->ops->read_witness(storage->objects, &found, err) < 0)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    if (text_parse_u64(found.text + STORE_ID_SIZE, COUNT_DIGITS, &number) && number <= INT64_MAX &&
        strcmp(found.text, witness_of(storage, (int64_t)number).text) == 0)
        *count = (int64_t)number;
    else if (found.text[0])
        log_message(LOG_WARN, "ignoring a witness that is damaged or another store's");
    return 0;
}

/* Another replica may have written a higher count, which must stay. */
static int raise_witness(struct storage *storage, int64_t count, struct error *err)
{
    struct witness witness = witness_of(storage, count);
    int64_t found = -1;

    if (storage->cluster && read_count(storage, &found, err) < 0)
        return -1;
    if (found < count && storage->objects->ops->write_witness(storage->objects, &witness, err) < 0)
        return -1;
    write_count_raise(index_write_count(storage->index), found);
    storage->witnessed = found > count ? found : count;
    return 0;
}

void soundness_witness(struct storage *storage)
{
    struct error err;
    int64_t count;
    bool failed;

    pthread_mutex_lock(&storage->witness_lock);
    count = index_write_count(storage->index)->reached;
    failed = count > storage->witnessed && raise_witness(storage, count, &err) < 0;
    if (failed && !storage->witness_failed)
        log_message(LOG_WARN, "writing the witness: %s", err.message);
    storage->witness_failed = failed;
    pthread_mutex_unlock(&storage->witness_lock);
}

int soundness_compare(struct storage *storage, struct error *err)
{
    int64_t count = -1;
    int rc;

    pthread_mutex_lock(&storage->witness_lock);
    rc = read_count(storage, &count, err);
    if (rc == 0) {
        storage->witnessed = count;
        write_count_raise(index_write_count(storage->index), count);
    }
    pthread_mutex_unlock(&storage->witness_lock);
    return rc < 0 ? error_wrap(err, "reading the witness")
                  : index_compare_count(storage->index, err);
}

int soundness_inspect(struct storage *storage, struct error *err)
{
    return index_inspect(storage->index, err);
}

int soundness_rebuild(struct storage *storage, uint64_t *corrected_pages, struct error *err)
{
    uint64_t others;

    if (index_rewrite_pages(storage->index, false, corrected_pages, &others, err) < 0)
        return -1;
    return index_rebuild(storage->index, err);
}

int soundness_accept(struct storage *storage, bool verified, struct repair_outcome *out,
                     struct error *err)
{
    uint64_t corrected;

    *out = (struct repair_outcome){.had_gone_back = index_write_count(storage->index)->gone_back};
    if (out->had_gone_back && index_accept_count(storage->index, err) < 0)
        return -1;
    return index_rewrite_pages(storage->index, verified, &corrected, &out->uncorrectable_pages,
                               err);
}
