/* What every C test includes: cmocka, checks on the error convention, and seeded randomness. */
#ifndef TESTS_UNIT_CHECK_H
#define TESTS_UNIT_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/error.h"

/* cmocka leaves a failed test by longjmp. The abort tells the analyser that control ends here. */
#define check_fail(...)                                                                            \
    do {                                                                                           \
        fail_msg(__VA_ARGS__);                                                                     \
        abort();                                                                                   \
    } while (0)

/* The call must succeed. Both macros expect a `struct error err` in scope. */
#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) < 0)                                                                            \
            check_fail("%s: %s", #call, err.message);                                              \
    } while (0)

/* The call must fail with that kind, and with a message that holds `words`. */
#define assert_refused(call, error_kind, words)                                                    \
    do {                                                                                           \
        if ((call) == 0)                                                                           \
            check_fail("%s succeeded", #call);                                                     \
        if (err.kind != (error_kind) || !strstr(err.message, words))                               \
            check_fail("%s gave %s: %s", #call, error_code_text(err.code), err.message);           \
    } while (0)

/* SplitMix64. */
static inline uint64_t check_random(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15U;

    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
}

static inline uint64_t check_random_below(uint64_t *state, uint64_t bound)
{
    return check_random(state) % bound;
}

#endif
