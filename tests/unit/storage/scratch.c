#include "tests/unit/storage/scratch.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>

#include "tests/unit/check.h"

struct path path_join(const char *folder, const char *name)
{
    struct path path;

    if (snprintf(path.text, sizeof path.text, "%s/%s", folder, name) >= (int)sizeof path.text)
        check_fail("%s/%s is too long", folder, name);
    return path;
}

struct path scratch_new(void)
{
    const char *parent = getenv("TMPDIR");
    struct path path = path_join(parent ? parent : "/tmp", "ckptd-test-XXXXXX");

    assert_non_null(mkdtemp(path.text));
    return path;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void scratch_remove(const char *folder)
{
    assert_int_equal(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

/* nftw passes no context. */
static size_t file_count;
static struct path last_file;

static int count_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)place;
    if (kind == FTW_F) {
        file_count++;
        snprintf(last_file.text, sizeof last_file.text, "%s", path);
    }
    return 0;
}

size_t scratch_count_files(const char *folder, struct path *last)
{
    file_count = 0;
    assert_true(nftw(folder, count_entry, 8, FTW_PHYS) == 0 || errno == ENOENT);
    if (last)
        *last = last_file;
    return file_count;
}

uint8_t *seeded_bytes(uint64_t seed, size_t size)
{
    uint64_t *words = malloc(size + sizeof *words);
    uint64_t state = check_random(&seed);

    if (!words)
        check_fail("no memory for %zu bytes", size);
    for (size_t i = 0; i <= size / sizeof *words; i++)
        words[i] = check_random(&state);
    return (uint8_t *)words;
}
