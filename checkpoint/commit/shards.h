/* Holds a shard against the index that governs it. */
#ifndef CHECKPOINT_COMMIT_SHARDS_H
#define CHECKPOINT_COMMIT_SHARDS_H

#include "checkpoint/catalog/version_record.h"
#include "checkpoint/catalog/warnings.h"
#include "checkpoint/record/file_record.h"
#include "checkpoint/survey/candidate.h"

/* Refuses a file that lacks a tensor that its index puts there. Sets source->skipped, in the arena,
 * to the pieces that the index puts into other files. */
int shards_check(const struct candidate_file *file, const struct file_record *record,
                 bool allow_missing, struct arena *arena, struct model_source *source,
                 struct warnings *warnings, struct error *err);

#endif
