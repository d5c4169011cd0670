/* The thread that lets a store do what is due: expiry, collection and the slow scrub. */
#ifndef SERVER_UPKEEP_THREAD_H
#define SERVER_UPKEEP_THREAD_H

#include "checkpoint/store.h"

struct upkeep_thread;

int upkeep_thread_start(struct store *store, struct upkeep_thread **out, struct error *err);
/* Interrupts any collection or scrub, those of requests included, and ends the thread.
 * Accepts NULL. */
void upkeep_thread_stop(struct upkeep_thread *upkeep);

#endif
