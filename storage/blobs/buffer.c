#include "storage/blobs/buffer.h"

#include <assert.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/mem.h"
#include "storage/blobs/writer.h"
#include "storage/fs.h"

enum { MAX_LENT = 24, WAIT_MS = 500 };

void draft_supply_init(struct draft_supply *supply, struct budget *budget, struct data_dir *folder)
{
    *supply = (struct draft_supply){.budget = budget, .folder = folder};
    pthread_mutex_init(&supply->lock, NULL);
    pthread_cond_init(&supply->returned, NULL);
}

void draft_supply_release(struct draft_supply *supply)
{
    assert(supply->lent == 0);
    pthread_cond_destroy(&supply->returned);
    pthread_mutex_destroy(&supply->lock);
}

static void give_back(struct draft_supply *supply, uint8_t *memory, bool sealed)
{
    budget_return(supply->budget, memory, BLOB_SIZE);
    pthread_mutex_lock(&supply->lock);
    supply->lent--;
    supply->sealed -= sealed;
    pthread_cond_signal(&supply->returned);
    pthread_mutex_unlock(&supply->lock);
}

/* NULL if there is none to be had soon. */
static uint8_t *borrow(struct draft_supply *supply)
{
    struct timespec deadline = clock_deadline(WAIT_MS);
    struct error ignored;
    uint8_t *memory;
    bool may_wait = true, granted;

    pthread_mutex_lock(&supply->lock);
    while (supply->lent == MAX_LENT && supply->sealed > 0 && may_wait)
        may_wait = pthread_cond_timedwait(&supply->returned, &supply->lock, &deadline) == 0;
    granted = supply->lent < MAX_LENT;
    supply->lent += granted;
    pthread_mutex_unlock(&supply->lock);
    if (!granted)
        return NULL;
    memory = budget_take(supply->budget, BLOB_SIZE, 0, &ignored);
    if (!memory)
        give_back(supply, NULL, false);
    return memory;
}

struct blob_draft *draft_new(struct draft_supply *supply, struct error *err)
{
    struct blob_draft *draft = mem_alloc(1, sizeof *draft, err);

    if (draft)
        *draft = (struct blob_draft){.supply = supply, .scratch = -1};
    return draft;
}

void draft_free(struct blob_draft *draft)
{
    if (!draft)
        return;
    if (draft->memory)
        give_back(draft->supply, draft->memory, draft->bytes.data != NULL);
    if (draft->scratch >= 0 && draft->bytes.data)
        munmap((void *)draft->bytes.data, draft->bytes.size);
    fs_close(&draft->scratch);
    buffer_release(&draft->tail);
    free(draft);
}

size_t blob_draft_size(const struct blob_draft *draft)
{
    return draft ? draft->size : 0;
}

static int find_home(struct blob_draft *draft, struct error *err)
{
    struct data_dir *folder = draft->supply->folder;

    draft->memory = borrow(draft->supply);
    if (draft->memory)
        return 0;
    if (data_dir_require_room(folder, BLOB_SIZE, err) < 0)
        return -1;
    return data_dir_scratch_file(folder, &draft->scratch, err);
}

static int place(struct blob_draft *draft, const void *data, size_t size, size_t offset,
                 struct error *err)
{
    if (!draft->memory)
        return fs_write(draft->scratch, data, size, offset, err);
    if (size > 0)
        memcpy(draft->memory + offset, data, size);
    return 0;
}

static int place_tail(struct blob_draft *draft, struct error *err)
{
    if (place(draft, draft->tail.data, draft->tail.size, draft->size - draft->tail.size, err) < 0)
        return -1;
    buffer_release(&draft->tail);
    return 0;
}

int draft_append(struct blob_draft *draft, const void *data, size_t size, struct error *err)
{
    assert(size <= BLOB_SIZE - draft->size);
    if (!draft->memory && draft->tail.size + size < BLOB_INLINE_SIZE) {
        if (buffer_append(&draft->tail, data, size, err) < 0)
            return -1;
    } else {
        if (!draft->memory && draft->scratch < 0 && find_home(draft, err) < 0)
            return -1;
        if (place_tail(draft, err) < 0 || place(draft, data, size, draft->size, err) < 0)
            return -1;
    }
    draft->size += size;
    return 0;
}

int draft_seal(struct blob_draft *draft, struct error *err)
{
    struct draft_supply *supply = draft->supply;
    const uint8_t *data = draft->memory ? draft->memory : draft->tail.data;

    if (draft->scratch >= 0 &&
        (place_tail(draft, err) < 0 || fs_map(draft->scratch, draft->size, &data, err) < 0))
        return -1;
    if (draft->memory) {
        pthread_mutex_lock(&supply->lock);
        supply->sealed++;
        pthread_mutex_unlock(&supply->lock);
    }
    draft->bytes = (struct bytes){data, draft->size};
    return 0;
}
