/* The thread that lets a store do what is due: expiry, collection and the slow scrub. */
#ifndef SERVER_MAINTENANCE_H
#define SERVER_MAINTENANCE_H

#include "checkpoint/store.h"

struct maintenance;

int maintenance_start(struct store *store, struct maintenance **out, struct error *err);
/* Interrupts any collection or scrub, those of requests included, and ends the thread.
 * Accepts NULL. */
void maintenance_stop(struct maintenance *maintenance);

#endif
