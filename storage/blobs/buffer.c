#include "storage/blobs/buffer.h"

#include <assert.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/mem.h"
#include "storage/blobs/writer.h"
#include "storage/fs.h"

enum { MAX_LENT = 24, WAIT_MS = 500 };

void blob_buffer_supply_init(struct blob_buffer_supply *supply, struct budget *budget,
                             struct data_dir *folder)
{
    *supply = (struct blob_buffer_supply){.budget = budget, .folder = folder};
    pthread_mutex_init(&supply->lock, NULL);
    pthread_cond_init(&supply->returned, NULL);
}

void blob_buffer_supply_release(struct blob_buffer_supply *supply)
{
    assert(supply->lent == 0);
    pthread_cond_destroy(&supply->returned);
    pthread_mutex_destroy(&supply->lock);
}

static void give_back(struct blob_buffer_supply *supply, uint8_t *memory, bool finished)
{
    budget_return(supply->budget, memory, BLOB_SIZE);
    pthread_mutex_lock(&supply->lock);
    supply->lent--;
    supply->finished -= finished;
    pthread_cond_signal(&supply->returned);
    pthread_mutex_unlock(&supply->lock);
}

/* NULL if there is none to be had soon. */
static uint8_t *borrow(struct blob_buffer_supply *supply)
{
    int64_t deadline = clock_steady_ms() + WAIT_MS;
    struct error ignored;
    uint8_t *memory;
    bool may_wait = true, granted;

    pthread_mutex_lock(&supply->lock);
    while (supply->lent == MAX_LENT && supply->finished > 0 && may_wait)
        may_wait = clock_wait_until(&supply->returned, &supply->lock, deadline);
    granted = supply->lent < MAX_LENT;
    supply->lent += granted;
    pthread_mutex_unlock(&supply->lock);
    if (!granted)
        return NULL;
    memory = budget_take(supply->budget, BLOB_SIZE, 0, &ignored);
    if (!memory) {
        give_back(supply, NULL, false);
        return NULL;
    }
    /* The disk reads from this memory, and takes a blob in one request if it is contiguous. */
    (void)madvise(memory, BLOB_SIZE, MADV_HUGEPAGE);
    return memory;
}

struct blob_buffer *blob_buffer_new(struct blob_buffer_supply *supply, struct error *err)
{
    struct blob_buffer *buffer = mem_alloc(1, sizeof *buffer, err);

    if (buffer)
        *buffer = (struct blob_buffer){.supply = supply, .scratch = -1};
    return buffer;
}

void blob_buffer_free(struct blob_buffer *buffer)
{
    if (!buffer)
        return;
    if (buffer->memory)
        give_back(buffer->supply, buffer->memory, buffer->bytes.data != NULL);
    if (buffer->scratch >= 0 && buffer->bytes.data)
        munmap((void *)buffer->bytes.data, buffer->bytes.size);
    fs_close(&buffer->scratch);
    buffer_release(&buffer->tail);
    free(buffer);
}

size_t blob_buffer_size(const struct blob_buffer *buffer)
{
    return buffer ? buffer->size : 0;
}

static int find_home(struct blob_buffer *buffer, struct error *err)
{
    struct data_dir *folder = buffer->supply->folder;

    buffer->memory = borrow(buffer->supply);
    if (buffer->memory)
        return 0;
    if (data_dir_require_room(folder, BLOB_SIZE, err) < 0)
        return -1;
    return data_dir_scratch_file(folder, &buffer->scratch, err);
}

static int place(struct blob_buffer *buffer, const void *data, size_t size, size_t offset,
                 struct error *err)
{
    if (!buffer->memory)
        return fs_write(buffer->scratch, data, size, offset, err);
    if (size > 0)
        memcpy(buffer->memory + offset, data, size);
    return 0;
}

static int place_tail(struct blob_buffer *buffer, struct error *err)
{
    if (place(buffer, buffer->tail.data, buffer->tail.size, buffer->size - buffer->tail.size, err) <
        0)
        return -1;
    buffer_release(&buffer->tail);
    return 0;
}

int blob_buffer_append(struct blob_buffer *buffer, const void *data, size_t size, struct error *err)
{
    assert(size <= BLOB_SIZE - buffer->size);
    if (!buffer->memory && buffer->tail.size + size < BLOB_INLINE_SIZE) {
        if (buffer_append(&buffer->tail, data, size, err) < 0)
            return -1;
    } else {
        if (!buffer->memory && buffer->scratch < 0 && find_home(buffer, err) < 0)
            return -1;
        if (place_tail(buffer, err) < 0 || place(buffer, data, size, buffer->size, err) < 0)
            return -1;
    }
    buffer->size += size;
    return 0;
}

int blob_buffer_finish(struct blob_buffer *buffer, struct error *err)
{
    struct blob_buffer_supply *supply = buffer->supply;
    const uint8_t *data = buffer->memory ? buffer->memory : buffer->tail.data;

    if (buffer->scratch >= 0 &&
        (place_tail(buffer, err) < 0 || fs_map(buffer->scratch, buffer->size, &data, err) < 0))
        return -1;
    if (buffer->memory) {
        pthread_mutex_lock(&supply->lock);
        supply->finished++;
        pthread_mutex_unlock(&supply->lock);
    }
    buffer->bytes = (struct bytes){data, buffer->size};
    return 0;
}
