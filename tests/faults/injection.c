#include "tests/faults/injection.h"

#include <errno.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fault.h"

#define OR_FAIL(call) (fault_hit(FAULT_IO) ? (errno = EIO, -1) : (call))

int fsync(int fd)
{
    (void)fd;
    return OR_FAIL(0);
}

int fdatasync(int fildes)
{
    return fsync(fildes);
}

static int failing_open(const char *path, int flags, int mode)
{
    return OR_FAIL(open(path, flags, mode));
}

static ssize_t failing_pread(int fd, void *data, size_t size, off_t offset)
{
    return OR_FAIL(pread(fd, data, size, offset));
}

static ssize_t failing_pwrite(int fd, const void *data, size_t size, off_t offset)
{
    return OR_FAIL(pwrite(fd, data, size, offset));
}

static int failing_ftruncate(int fd, off_t size)
{
    return OR_FAIL(ftruncate(fd, size));
}

static int failing_fstat(int fd, struct stat *out)
{
    return OR_FAIL(fstat(fd, out));
}

static int failing_unlink(const char *path)
{
    return OR_FAIL(unlink(path));
}

static void *failing_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
    return OR_FAIL(0) < 0 ? MAP_FAILED : mmap(at, size, protection, flags, fd, offset);
}

static sqlite3_mem_methods sqlite_memory;

static void *failing_sqlite_malloc(int size)
{
    return fault_hit(FAULT_ALLOC) ? NULL : sqlite_memory.xMalloc(size);
}

static void *failing_sqlite_realloc(void *old, int size)
{
    return fault_hit(FAULT_ALLOC) ? NULL : sqlite_memory.xRealloc(old, size);
}

/* A build of SQLite has either the plain or the 64-bit form of a call, and uses the one it has. */
static void replace(const char *name, const char *wide_name, sqlite3_syscall_ptr call)
{
    sqlite3_vfs *vfs = sqlite3_vfs_find(NULL);

    if (wide_name && vfs->xGetSystemCall(vfs, wide_name))
        name = wide_name;
    if (vfs->xSetSystemCall(vfs, name, call) != SQLITE_OK)
        abort();
}

void injection_install(void)
{
    sqlite3_mem_methods failing;

    if (sqlite3_config(SQLITE_CONFIG_GETMALLOC, &sqlite_memory) != SQLITE_OK)
        abort();
    failing = sqlite_memory;
    failing.xMalloc = failing_sqlite_malloc;
    failing.xRealloc = failing_sqlite_realloc;
    if (sqlite3_config(SQLITE_CONFIG_MALLOC, &failing) != SQLITE_OK)
        abort();
    replace("open", NULL, (sqlite3_syscall_ptr)failing_open);
    replace("pread", "pread64", (sqlite3_syscall_ptr)failing_pread);
    replace("pwrite", "pwrite64", (sqlite3_syscall_ptr)failing_pwrite);
    replace("ftruncate", NULL, (sqlite3_syscall_ptr)failing_ftruncate);
    replace("fstat", NULL, (sqlite3_syscall_ptr)failing_fstat);
    replace("unlink", NULL, (sqlite3_syscall_ptr)failing_unlink);
    replace("mmap", NULL, (sqlite3_syscall_ptr)failing_mmap);
}
