/* Waiting until this process changes the index. */
#ifndef STORAGE_INDEX_WRITES_H
#define STORAGE_INDEX_WRITES_H

#include <stdint.h>

struct index;

/* The number of durable write transactions that this process has committed. While that is `seen`,
 * it waits for another until `deadline`, on the steady clock. */
uint64_t index_await_write(struct index *index, uint64_t seen, int64_t deadline);

#endif
