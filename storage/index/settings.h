/* Short named texts that belong to the whole store. */
#ifndef STORAGE_INDEX_SETTINGS_H
#define STORAGE_INDEX_SETTINGS_H

#include "base/error.h"

struct db;
struct index;

enum { SETTING_SIZE = 64 };

/* Inside a transaction. A setting that was never put reads as "". */
int setting_get(struct db *db, const char *name, char value[SETTING_SIZE], struct error *err);
int setting_put(struct db *db, const char *name, const char *value, struct error *err);

/* Each is one transaction; the write is lazy. */
int index_setting_get(struct index *index, const char *name, char value[SETTING_SIZE],
                      struct error *err);
int index_setting_put(struct index *index, const char *name, const char *value, struct error *err);

#endif
