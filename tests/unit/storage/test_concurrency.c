#include <pthread.h>
#include <stdatomic.h>

#include "storage/blobs/reader.h"
#include "storage/lease.h"
#include "tests/unit/storage/fixture.h"

struct racer {
    pthread_t thread;
    struct fixture *fx;
    uint64_t seed;
    atomic_int *running;
    struct error err;
};

/* The threads draw from so few blobs that each is forever being matched, freed and stored anew. */
static int run_one_life(struct racer *racer)
{
    struct fixture *fx = racer->fx;
    struct error *err = &racer->err;
    uint64_t seed = check_random_below(&racer->seed, 4);
    size_t size = seed == 0 ? SMALL : LARGE;
    struct digest digest = fixture_digest(seed, size);
    struct lease *lease = NULL;
    struct holder holder;
    int rc = -1;

    blob_prefetch(fx->storage, &digest);
    if (fixture_new_holder(fx, &holder, err) == 0 &&
        fixture_put(fx, holder, seed, size, err) == 0 &&
        lease_take(fx->storage, holder.version, &lease, err) == 0 &&
        fixture_delete(fx, holder, err) == 0 && blob_verify(fx->storage, &digest, err) == 0)
        rc = fixture_read(fx, seed, size, err);
    lease_release(lease);
    return rc;
}

static void *race(void *context)
{
    struct racer *racer = context;
    int lives = 0;

    while (lives < 100 && run_one_life(racer) == 0)
        lives++;
    if (lives == 100)
        racer->err.kind = ERROR_NONE;
    --*racer->running;
    return NULL;
}

static void test_the_collector_races_writers_and_readers(void **state)
{
    enum { RACERS = 4 };
    struct fixture *fx = *state;
    struct racer racers[RACERS];
    atomic_int running = RACERS;
    uint64_t freed = 0, total = 0;
    struct error err;
    int rc = 0;

    for (size_t i = 0; i < RACERS; i++) {
        racers[i] = (struct racer){.fx = fx, .seed = i, .running = &running};
        assert_int_equal(pthread_create(&racers[i].thread, NULL, race, &racers[i]), 0);
    }
    for (; rc == 0 && running > 0; total += freed)
        rc = fixture_collect(fx, &freed, &err);
    for (size_t i = 0; i < RACERS; i++)
        pthread_join(racers[i].thread, NULL);
    assert_ok(rc);
    for (size_t i = 0; i < RACERS; i++) {
        if (racers[i].err.kind != ERROR_NONE)
            check_fail("%s", racers[i].err.message);
    }
    assert_true(total > 0);
    fixture_freed(fx);
    assert_int_equal(fixture_stored_bytes(fx), 0);
    assert_int_equal(fixture_count_objects(fx), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(test_the_collector_races_writers_and_readers),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
