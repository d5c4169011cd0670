#include "storage/index/settings.h"

#include "storage/index/rows.h"

struct setting {
    const char *name;
    const char *given;
    char *found;
};

int setting_get(struct db *db, const char *name, char value[SETTING_SIZE], struct error *err)
{
    return rows_query_text(db, "SELECT value FROM settings WHERE name = $1", DB_ARGS(DB_TEXT(name)),
                           value, SETTING_SIZE, err);
}

int setting_put(struct db *db, const char *name, const char *value, struct error *err)
{
    return db_run(db,
                  "INSERT INTO settings VALUES ($1, $2) "
                  "ON CONFLICT (name) DO UPDATE SET value = excluded.value",
                  DB_ARGS(DB_TEXT(name), DB_TEXT(value)), NULL, err);
}

static int get(struct db *db, void *context, struct error *err)
{
    const struct setting *setting = context;

    return setting_get(db, setting->name, setting->found, err);
}

static int put(struct db *db, void *context, struct error *err)
{
    const struct setting *setting = context;

    return setting_put(db, setting->name, setting->given, err);
}

int index_setting_get(struct index *index, const char *name, char value[SETTING_SIZE],
                      struct error *err)
{
    return db_transact(index, DB_READ, get, &(struct setting){.name = name, .found = value}, err);
}

int index_setting_put(struct index *index, const char *name, const char *value, struct error *err)
{
    return db_transact(index, DB_WRITE_LAZY, put, &(struct setting){.name = name, .given = value},
                       err);
}
