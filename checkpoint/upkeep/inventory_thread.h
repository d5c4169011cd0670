/* Takes each commit's inventory in the background, at low priority, and then lets retention act.
 * The index says what is left to do, so the work survives a restart and any replica may do it. */
#ifndef CHECKPOINT_UPKEEP_INVENTORY_THREAD_H
#define CHECKPOINT_UPKEEP_INVENTORY_THREAD_H

#include "checkpoint/store.h"

/* It is `inventories` in struct store. inventory_thread_free ends the thread, and accepts NULL. */
int inventory_thread_new(struct inventory_thread **out, struct error *err);
void inventory_thread_free(struct inventory_thread *thread);
/* For a server. It first settles which commits of format 1 `latest` passes over. */
int inventory_thread_start(struct store *store, struct error *err);

/* The store's `catch_up`. */
void inventory_thread_catch_up(struct store *store, const char *run);

#endif
