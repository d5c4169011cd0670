/* Which of a run's commits a policy keeps, and why. No I/O. */
#ifndef CHECKPOINT_CATALOG_RETENTION_CHOICE_H
#define CHECKPOINT_CATALOG_RETENTION_CHOICE_H

#include <jansson.h>

#include "storage/index/retention.h"

retention_choose_fn retention_choose;
/* For a preview, which must not promise that a version stays only because its statistics are
 * late. */
retention_choose_fn retention_foresee;

/* A commit's `kept` as the codes of `kept_because`, or NULL if memory runs out. */
json_t *retention_codes_json(unsigned kept);

#endif
