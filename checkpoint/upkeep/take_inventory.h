/* Works out one commit's inventory, with the statistics that it needs, and stores both. */
#ifndef CHECKPOINT_UPKEEP_TAKE_INVENTORY_H
#define CHECKPOINT_UPKEEP_TAKE_INVENTORY_H

#include "checkpoint/catalog/version.h"

/* It holds no lease, so it keeps no deleted version's space; such a version is no failure.
 * `stop` is as for model_stats_open. */
int take_inventory(struct store *store, const struct version_row *row, const atomic_bool *stop,
                   struct error *err);

#endif
