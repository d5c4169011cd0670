/* Indexes of shards: Hugging Face's *.index.json and MindSpore's param_name_map.json. An index
 * governs the files that it names, which lie in its own folder or below, and no others. */
#ifndef CHECKPOINT_SURVEY_INDEXES_H
#define CHECKPOINT_SURVEY_INDEXES_H

#include "checkpoint/catalog/warnings.h"
#include "checkpoint/survey/candidate.h"

/* A zeroed list is empty. */
struct index_list {
    struct shard_index *items;
    size_t count, capacity;
};

/* Whether a file of that path is an index, of any format. */
bool indexes_is_named(const char *path);

/* Reads the indexes that name .ckpt or safetensors files. The list lives in the arena, and ends
 * with indexes_release. */
int indexes_load(const struct survey_input *in, struct arena *arena, struct index_list *out,
                 struct error *err);
/* The same for the other indexes, which may name torch.save files. */
int indexes_load_pickled(const struct survey_input *in, struct arena *arena, struct index_list *out,
                         struct error *err);
void indexes_release(struct index_list *list);

/* Sets `index` in those of the files, which are ordered by path, that this one names and that have
 * none yet. Returns how many files it names among them. */
size_t indexes_bind(const struct shard_index *index, struct candidate_file *files, size_t count);

/* Refuses, as missing_files, an index that names absent files; under allow_missing it warns.
 * One that names a pickle which was not read is ERROR_BAD_FORMAT. */
int indexes_check(const struct survey_input *in, const struct shard_index *index,
                  struct warnings *warnings, struct error *err);

#endif
