#include "base/glob.h"
#include "base/glob_index.h"
#include "tests/unit/check.h"

enum { MOST_PATTERNS = 40, LONGEST = 12 };

static void draw_text(uint64_t *seed, const char *letters, char text[LONGEST + 1])
{
    size_t size = check_random_below(seed, LONGEST + 1);

    for (size_t i = 0; i < size; i++)
        text[i] = letters[check_random_below(seed, strlen(letters))];
    text[size] = '\0';
}

static size_t first_match(const char *const *patterns, size_t count, const char *text)
{
    for (size_t i = 0; i < count; i++)
        if (glob_match(patterns[i], text))
            return i;
    return GLOB_INDEX_NONE;
}

static void test_the_index_finds_what_a_plain_loop_finds(void **state)
{
    /* The bytes of the last sort on both sides of the star, and above 127. */
    static const char *const alphabets[] = {"ab*", "aaab*", "a**b", "a.!\xc3*"};
    char texts[MOST_PATTERNS][LONGEST + 1], text[LONGEST + 1];
    size_t later = 0, none = 0;
    uint64_t seed = 1;
    struct error err;

    (void)state;
    for (int round = 0; round < 4000; round++) {
        size_t count = check_random_below(&seed, MOST_PATTERNS + 1);
        const char *patterns[MOST_PATTERNS];
        struct arena arena = {0};
        struct glob_index index;

        for (size_t i = 0; i < count; i++) {
            draw_text(&seed, alphabets[round % 4], texts[i]);
            patterns[i] = texts[i];
        }
        assert_ok(glob_index_build(patterns, count, &arena, &index, &err));
        for (int i = 0; i < 50; i++) {
            size_t expected;

            draw_text(&seed, i % 2 ? "ab" : alphabets[round % 4], text);
            expected = first_match(patterns, count, text);
            assert_int_equal(glob_index_find(index, text), expected);
            none += expected == GLOB_INDEX_NONE;
            later += expected != GLOB_INDEX_NONE && expected > 5;
        }
        arena_release(&arena);
    }
    assert_true(none > 10000 && later > 10000);
}

/* A search that tried every place for every star would never end. */
static void test_many_stars_do_not_multiply_the_work(void **state)
{
    static const char *const patterns[] = {"*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*b", "****************c"};
    char text[LIMIT_TENSOR_NAME + 1] = "";
    struct arena arena = {0};
    struct glob_index index;
    struct error err;

    (void)state;
    memset(text, 'a', LIMIT_TENSOR_NAME);
    assert_ok(glob_index_build(patterns, 2, &arena, &index, &err));
    assert_int_equal(glob_index_find(index, text), GLOB_INDEX_NONE);
    text[LIMIT_TENSOR_NAME - 1] = 'c';
    assert_int_equal(glob_index_find(index, text), 1);
    arena_release(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_index_finds_what_a_plain_loop_finds),
        cmocka_unit_test(test_many_stars_do_not_multiply_the_work),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
