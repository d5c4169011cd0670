/* A storage in a temporary folder, with just enough rows around it to hold blobs.
 * The functions that take `err` assert nothing, so any thread may call them. */
#ifndef TESTS_UNIT_STORAGE_FIXTURE_H
#define TESTS_UNIT_STORAGE_FIXTURE_H

#include "base/digest.h"
#include "storage/storage.h"
#include "tests/unit/check.h"
#include "tests/unit/storage/scratch.h"

enum { SMALL = 5000, LARGE = 100000 }; /* A blob in the index, and one in an object. */

struct fixture {
    struct path root, data;
    struct storage_options options;
    struct storage *storage;
};

/* A version with one arriving file. */
struct holder {
    int64_t version, file;
};

#define FIXTURE_TEST(test) cmocka_unit_test_setup_teardown(test, fixture_setup, fixture_teardown)

int fixture_setup(void **state);
int fixture_teardown(void **state);
void fixture_close(struct fixture *fx);
/* Opens it with the options as they now are, closing it first if need be. */
int fixture_reopen(struct fixture *fx, struct error *err);

int fixture_new_holder(struct fixture *fx, struct holder *out, struct error *err);
int fixture_delete(struct fixture *fx, struct holder holder, struct error *err);
/* Stores the bytes of `seed` for the holder, and flushes. */
int fixture_put(struct fixture *fx, struct holder holder, uint64_t seed, size_t size,
                struct error *err);
/* Fails as blob_open does, or with ERROR_CONFLICT if it gives other bytes than those of `seed`. */
int fixture_read(struct fixture *fx, uint64_t seed, size_t size, struct error *err);
int fixture_collect(struct fixture *fx, uint64_t *freed_bytes, struct error *err);
struct digest fixture_digest(uint64_t seed, size_t size);

/* A new holder with that one blob. */
struct holder fixture_store(struct fixture *fx, uint64_t seed, size_t size);
uint64_t fixture_freed(struct fixture *fx);
uint64_t fixture_stored_bytes(struct fixture *fx);
size_t fixture_count_objects(struct fixture *fx);
/* Runs a statement with no parameters, and gives the first column of its first row, or 0. */
int64_t fixture_sql(struct fixture *fx, const char *sql);

#endif
