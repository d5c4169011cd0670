/* Reads what a stored distributed checkpoint holds beside its tensors. The caller holds a lease. */
#ifndef CHECKPOINT_SURVEY_DISTCP_VALUES_H
#define CHECKPOINT_SURVEY_DISTCP_VALUES_H

#include "checkpoint/store.h"
#include "checkpoint/survey/distcp.h"
#include "formats/pytorch/distcp.h"

/* `file` is a .metadata. *out lives in the arena. */
int distcp_load_metadata(struct store *store, const struct file_row *file, struct arena *arena,
                         struct distcp_metadata *out, struct error *err);

/* The value that is no tensor under `name`, such as Megatron's "common_state/shard_0_1", in the
 * checkpoint that has a file at `path`. *out lives in the arena. It is NULL if there is no such
 * checkpoint or value. */
int distcp_load_value(struct store *store, const struct file_row *files, size_t file_count,
                      const char *path, const char *name, struct arena *arena,
                      const struct pickle_value **out, struct error *err);

#endif
