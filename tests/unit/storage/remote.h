/* Puts a fixture on S3 and PostgreSQL when CKPTD_TEST_BLOBS and CKPTD_TEST_INDEX name them.
 * The second must end with a query string. */
#ifndef TESTS_UNIT_STORAGE_REMOTE_H
#define TESTS_UNIT_STORAGE_REMOTE_H

#include "storage/storage.h"

/* Sets the URLs to a prefix and a schema that nothing else uses; they last until the next call.
 * Without those variables it changes nothing. */
void remote_choose(struct storage_options *options);

#endif
