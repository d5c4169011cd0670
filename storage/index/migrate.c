#include "storage/index/migrate.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/digest.h"
#include "base/text.h"
#include "storage/data_dir.h"
#include "storage/index/driver.h"
#include "storage/index/settings.h"

extern const unsigned char index_schema[], index_format_2[];

/* Script N turns format N into format N + 1. One that was released never changes. */
static const unsigned char *const SCRIPTS[] = {index_schema, index_format_2};

_Static_assert(COUNT_OF(SCRIPTS) == STORAGE_FORMAT, "each format needs the script that makes it");

struct migration {
    const struct db_driver *driver;
    enum migrate_mode mode;
    char store_id[STORE_ID_SIZE];
    uint64_t format; /* 0 if there is no schema. */
};

static int spell(const struct db_driver *driver, const char *script, struct buffer *out,
                 struct error *err)
{
    const char *const words[][2] = {{"SERIAL_KEY", driver->serial_key},
                                    {"BYTES", driver->bytes},
                                    {"NAME_TEXT", driver->name_text}};

    while (*script) {
        size_t i = 0;

        while (i < COUNT_OF(words) && !text_starts_with(script, words[i][0]))
            i++;
        if (i == COUNT_OF(words)) {
            if (buffer_append(out, script++, 1, err) < 0)
                return -1;
        } else {
            if (buffer_append_text(out, words[i][1], err) < 0)
                return -1;
            script += strlen(words[i][0]);
        }
    }
    return 0;
}

static int inspect(struct db *db, void *context, struct error *err)
{
    struct migration *migration = context;
    char text[SETTING_SIZE];
    bool exists = false;

    migration->format = 0;
    if (db->ops->has_table(db, "settings", &exists, err) < 0)
        return -1;
    if (!exists && migration->mode == MIGRATE_OR_CREATE)
        return 0;
    if (!exists)
        return error_set(err, ERROR_DAMAGED,
                         "the index is empty, and a new one would not know the store's blobs; "
                         "restore it from a backup, or check --data, --index and --blobs");
    if (setting_get(db, "format", text, err) < 0)
        return -1;
    if (!text_parse_u64(text, strlen(text), &migration->format) || migration->format == 0)
        return error_set(err, ERROR_DAMAGED,
                         "the index states no format; restore it from a backup");
    if (migration->format > STORAGE_FORMAT)
        return error_set(err, ERROR_CONFLICT,
                         "the index has format %s, newer than this build's %d; use a newer ckptd",
                         text, STORAGE_FORMAT);
    if (setting_get(db, "store_id", text, err) < 0)
        return -1;
    if (strlen(text) != STORE_ID_SIZE - 1)
        return error_set(err, ERROR_DAMAGED, "the index has no store id; restore it from a backup");
    memcpy(migration->store_id, text, STORE_ID_SIZE);
    return 0;
}

static int run_scripts(struct db *db, const struct migration *migration, struct error *err)
{
    struct buffer sql = {0};
    int rc = 0;

    for (uint64_t format = migration->format; rc == 0 && format < STORAGE_FORMAT; format++) {
        buffer_clear(&sql);
        rc = spell(migration->driver, (const char *)SCRIPTS[format], &sql, err);
        if (rc == 0)
            rc = db->ops->script(db, buffer_text(&sql), err);
    }
    buffer_release(&sql);
    return rc;
}

static int upgrade(struct db *db, void *context, struct error *err)
{
    struct migration *migration = context;
    uint8_t id[STORE_ID_SIZE / 2];
    char text[SETTING_SIZE];

    /* Asked again: another process may have come first. */
    if (inspect(db, migration, err) < 0 || run_scripts(db, migration, err) < 0)
        return -1;
    if (migration->format == 0) {
        if (random_fill(id, sizeof id, err) < 0)
            return -1;
        hex_encode(id, sizeof id, migration->store_id);
        if (setting_put(db, "store_id", migration->store_id, err) < 0)
            return -1;
    }
    snprintf(text, sizeof text, "%d", STORAGE_FORMAT);
    return setting_put(db, "format", text, err);
}

int index_migrate(struct index *index, enum migrate_mode mode, char store_id[STORE_ID_SIZE],
                  struct error *err)
{
    struct migration migration = {.driver = index_driver(index), .mode = mode};

    if (db_transact(index, DB_READ, inspect, &migration, err) < 0)
        return -1;
    if (migration.format < STORAGE_FORMAT) {
        if (mode == MIGRATE_NEVER)
            return error_set(err, ERROR_CONFLICT,
                             "the index has the older format %" PRIu64
                             "; run ckptd serve on it once to migrate it",
                             migration.format);
        if (db_transact(index, DB_WRITE_FREE, upgrade, &migration, err) < 0)
            return -1;
    }
    memcpy(store_id, migration.store_id, STORE_ID_SIZE);
    return 0;
}
