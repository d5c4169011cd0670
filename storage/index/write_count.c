#include "storage/index/write_count.h"

#include <inttypes.h>
#include <stdio.h>

#include "storage/index/rows.h"
#include "storage/index/settings.h"

/* A running replica may know of writes that the witness does not, but never of this many. */
enum { ACCEPTANCE_STEP = 1000000 };

#define THE_COUNT "COALESCE((SELECT CAST(value AS BIGINT) FROM settings WHERE name = 'writes'), 0)"

void write_count_raise(struct write_count *count, int64_t reached)
{
    int64_t seen = count->reached;

    while (seen < reached && !atomic_compare_exchange_weak(&count->reached, &seen, reached))
        continue;
}

int write_count_add(struct db *db, struct write_count *count, int64_t *number, struct error *err)
{
    if (db_query_int(db,
                     "INSERT INTO settings VALUES ('writes', '1') ON CONFLICT (name) DO UPDATE "
                     "SET value = CAST(CAST(settings.value AS BIGINT) + 1 AS TEXT) "
                     "RETURNING CAST(value AS BIGINT)",
                     NULL, 0, number, err) < 0)
        return -1;
    if (*number > count->reached)
        return 0;
    count->gone_back = true;
    return setting_put(db, "gone_back", "1", err);
}

int write_count_set(struct db *db, int64_t number, struct error *err)
{
    char text[SETTING_SIZE];

    snprintf(text, sizeof text, "%" PRId64, number);
    return setting_put(db, "writes", text, err);
}

int index_adopt_count(struct index *index, struct error *err)
{
    int64_t number = 0;

    if (rows_load_int(index, "SELECT " THE_COUNT, NULL, &number, err) < 0)
        return -1;
    write_count_raise(index_write_count(index), number);
    return 0;
}

int index_compare_count(struct index *index, struct error *err)
{
    struct write_count *count = index_write_count(index);
    int64_t current = 0;

    /* `reached` is read before the index is, so a write in between does no harm. */
    if (rows_load_int(index,
                      "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM settings WHERE name = 'gone_back') "
                      "AND $1 <= " THE_COUNT,
                      DB_ARGS(DB_INT(count->reached)), &current, err) < 0)
        return -1;
    count->gone_back = !current;
    return 0;
}

static int accept_count(struct db *db, void *context, struct error *err)
{
    const struct write_count *count = context;

    if (write_count_set(db, count->reached + ACCEPTANCE_STEP, err) < 0)
        return -1;
    return db_run(db, "DELETE FROM settings WHERE name = 'gone_back'", NULL, NULL, err);
}

int index_accept_count(struct index *index, struct error *err)
{
    if (index_adopt_count(index, err) < 0 ||
        db_transact(index, DB_WRITE_FREE, accept_count, index_write_count(index), err) < 0)
        return -1;
    return index_compare_count(index, err);
}
