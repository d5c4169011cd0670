/* Creating the schema, and bringing an older one up to this build's format. */
#ifndef STORAGE_INDEX_MIGRATE_H
#define STORAGE_INDEX_MIGRATE_H

#include <stdbool.h>

#include "base/error.h"

struct index;

/* Eight hex digits, chosen when the index is created. */
enum { STORE_ID_SIZE = 9 };

enum migrate_mode {
    MIGRATE_NEVER,    /* Any format but this build's is refused. */
    MIGRATE_EXISTING, /* An index with no schema is ERROR_DAMAGED. */
    MIGRATE_OR_CREATE,
};

/* One transaction, so processes may race to it. A newer format is ERROR_CONFLICT. */
int index_migrate(struct index *index, enum migrate_mode mode, char store_id[STORE_ID_SIZE],
                  struct error *err);

#endif
