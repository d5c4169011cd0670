#include "storage/index/pairing.h"

#include <string.h>

#include "storage/index/settings.h"

struct pairing {
    const char *location;
    bool paired;
};

int pairing_put(struct db *db, const char *location, struct error *err)
{
    return setting_put(db, "blobs", location, err);
}

static int compare(const struct db_row *row, void *context, struct error *err)
{
    struct pairing *pairing = context;

    pairing->paired = true;
    if (strcmp(db_row_text(row, 0), pairing->location) == 0)
        return 0;
    return error_set(err, ERROR_CONFLICT, "this index keeps its blobs in %s; pass that as --blobs",
                     db_row_text(row, 0));
}

static int check(struct db *db, void *context, struct error *err)
{
    struct pairing *pairing = context;
    int64_t objects = 0;

    pairing->paired = false;
    if (db_query(db, "SELECT value FROM settings WHERE name = 'blobs'", NULL, compare, pairing,
                 err) < 0)
        return -1;
    if (pairing->paired || !*pairing->location)
        return 0;
    if (db_query_int(db, "SELECT 1 FROM blobs WHERE storage_key IS NOT NULL LIMIT 1", NULL, 0,
                     &objects, err) < 0)
        return -1;
    if (objects)
        return error_set(err, ERROR_CONFLICT,
                         "this index keeps its blobs in the data folder; leave out --blobs, or "
                         "move the store with ckptd copy");
    return 0;
}

static int check_and_pair(struct db *db, void *context, struct error *err)
{
    const struct pairing *pairing = context;

    return check(db, context, err) < 0 ? -1 : pairing_put(db, pairing->location, err);
}

int index_pair(struct index *index, const char *location, bool may_pair, struct error *err)
{
    struct pairing pairing = {.location = location};

    if (db_transact(index, DB_READ, check, &pairing, err) < 0)
        return -1;
    if (pairing.paired || !*location || !may_pair)
        return 0;
    return db_transact(index, DB_WRITE, check_and_pair, &pairing, err);
}
