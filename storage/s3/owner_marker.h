/* Two copies of a store on one prefix would share objects, and each one's collector would delete
 * what the other still needs. So a copy first leaves a note there that names its database. */
#ifndef STORAGE_S3_OWNER_MARKER_H
#define STORAGE_S3_OWNER_MARKER_H

#include "base/error.h"

/* ERROR_CONFLICT if the store was copied to this prefix for another database. */
int s3_mark_owner(const char *url, const char *store_id, const char *database_id,
                  struct error *err);

#endif
