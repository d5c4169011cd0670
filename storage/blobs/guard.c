#include "storage/blobs/guard.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>

static _Thread_local sigjmp_buf *volatile innermost;
static struct sigaction earlier_action;
static pthread_once_t install_once = PTHREAD_ONCE_INIT;

static void on_bus_error(int number)
{
    if (innermost)
        siglongjmp(*innermost, 1);
    /* It is not ours, so it gets the treatment that it would have had. */
    sigaction(number, &earlier_action, NULL);
    raise(number);
}

static void install(void)
{
    struct sigaction action = {.sa_handler = on_bus_error};

    sigemptyset(&action.sa_mask);
    sigaction(SIGBUS, &action, &earlier_action);
}

/* The jump leaves the handler's mask in force. Undoing that here saves every guard a system call.
 */
static void unblock(void)
{
    sigset_t bus;

    sigemptyset(&bus);
    sigaddset(&bus, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &bus, NULL);
}

int blob_guard(int (*body)(void *context, struct error *err), void *context, struct error *err)
{
    sigjmp_buf *outer = innermost;
    sigjmp_buf here;
    int rc;

    pthread_once(&install_once, install);
    if (sigsetjmp(here, 0) == 0) {
        innermost = &here;
        rc = body(context, err);
    } else {
        unblock();
        rc = error_set(err, ERROR_DAMAGED, "the disk failed to read a blob, or its file was cut");
    }
    innermost = outer;
    return rc;
}

struct guarded_copy {
    void *to;
    const void *from;
    size_t size;
};

static int copy_bytes(void *context, struct error *err)
{
    const struct guarded_copy *copy = context;

    (void)err;
    memcpy(copy->to, copy->from, copy->size);
    return 0;
}

int blob_guarded_copy(void *to, const void *from, size_t size, struct error *err)
{
    return blob_guard(copy_bytes, &(struct guarded_copy){to, from, size}, err);
}

struct guarded_read {
    struct bytes bytes, other;
    void *out;
};

static int compare_bytes(void *context, struct error *err)
{
    const struct guarded_read *read = context;
    struct bytes a = read->bytes, b = read->other;

    (void)err;
    *(bool *)read->out = a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
    return 0;
}

int blob_guarded_equal(struct bytes a, struct bytes b, bool *out, struct error *err)
{
    return blob_guard(compare_bytes, &(struct guarded_read){a, b, out}, err);
}

static int take_digest(void *context, struct error *err)
{
    const struct guarded_read *read = context;

    (void)err;
    *(struct digest *)read->out = digest_of(read->bytes.data, read->bytes.size);
    return 0;
}

int blob_guarded_digest(struct bytes bytes, struct digest *out, struct error *err)
{
    return blob_guard(take_digest, &(struct guarded_read){bytes, .out = out}, err);
}

static int take_checksum(void *context, struct error *err)
{
    const struct guarded_read *read = context;

    (void)err;
    *(uint64_t *)read->out = checksum_of(read->bytes.data, read->bytes.size);
    return 0;
}

int blob_guarded_checksum(struct bytes bytes, uint64_t *out, struct error *err)
{
    return blob_guard(take_checksum, &(struct guarded_read){bytes, .out = out}, err);
}
