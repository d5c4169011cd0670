/* Direct writes, on file systems that take them, refuse them or cut them short. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#include "base/checked.h"
#include "storage/fs.h"
#include "tests/unit/check.h"
#include "tests/unit/storage/scratch.h"

enum { PAGE = 4096, MOST = 17 * PAGE };

/* What the file system does with a direct write. */
static struct {
    int error;
    size_t most;
} direct;

/* These tests' executable has this in place of the C library's. */
ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    struct iovec bytes = {(void *)buf, n};

    if (fcntl(fd, F_GETFL) & O_DIRECT) {
        errno = direct.error;
        if (direct.error)
            return -1;
        bytes.iov_len = min_u64(n, direct.most);
    }
    return pwritev(fd, &bytes, 1, offset);
}

static void check_comes_back(const char *path, size_t size, size_t misalignment)
{
    static _Alignas(PAGE) uint8_t sent[MOST + PAGE], got[MOST + 1];
    uint8_t *bytes = seeded_bytes(size, size);
    struct error err = {0};
    size_t count = 0;
    int fd = -1;

    memcpy(sent + misalignment, bytes, size);
    assert_int_equal(fs_open(AT_FDCWD, path, O_RDWR | O_CREAT | O_TRUNC, &fd, &err), 0);
    assert_int_equal(fs_write_direct(fd, sent + misalignment, size, &err), 0);
    assert_int_equal(fs_read(fd, got, sizeof got, 0, &count, &err), 0);
    assert_int_equal(count, size);
    assert_memory_equal(got, bytes, size);
    fs_close(&fd);
    free(bytes);
}

static void check_every_size(int error, size_t most)
{
    static const size_t SIZES[] = {1, PAGE - 1, PAGE, PAGE + 1, MOST - 1, MOST};
    struct path folder = scratch_new(), file = path_join(folder.text, "file");

    direct.error = error;
    direct.most = most;
    for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
        check_comes_back(file.text, SIZES[i], 0);
        check_comes_back(file.text, SIZES[i], 16);
    }
    scratch_remove(folder.text);
}

static void test_a_direct_write_stores_every_byte(void **state)
{
    (void)state;
    check_every_size(0, MOST);
}

static void test_a_refused_direct_write_goes_through_the_cache(void **state)
{
    (void)state;
    check_every_size(EINVAL, 0);
}

static void test_a_short_direct_write_is_finished(void **state)
{
    (void)state;
    check_every_size(0, PAGE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_direct_write_stores_every_byte),
        cmocka_unit_test(test_a_refused_direct_write_goes_through_the_cache),
        cmocka_unit_test(test_a_short_direct_write_is_finished),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
