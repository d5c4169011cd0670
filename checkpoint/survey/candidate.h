/* A candidate: the files that the survey takes for one model. Commit has yet to prove it. */
#ifndef CHECKPOINT_SURVEY_CANDIDATE_H
#define CHECKPOINT_SURVEY_CANDIDATE_H

#include "base/arena.h"
#include "base/table.h"
#include "checkpoint/survey/input.h"
#include "formats/weight_index.h"

/* An index of shards that lies among the version's files. */
struct shard_index {
    const char *path;
    struct weight_index map;
    size_t *tensor_counts; /* For each of the map's files. */
    bool of_pickles;
};

struct candidate_file {
    const struct file_row *row;
    int64_t rank;                    /* RANK_NONE if nothing gives it one. */
    const struct shard_index *index; /* The index that governs it, or NULL. */
    size_t index_file; /* Its place among the map's files; their count if it is not listed. */
};

/* What holds a candidate's files together. */
enum candidate_kind {
    CANDIDATE_RANKS,   /* They are the files of a job's ranks. */
    CANDIDATE_INDEXED, /* An index names them. */
    CANDIDATE_NAMED,   /* They have a name that loaders know, such as adapter_model.safetensors. */
    CANDIDATE_ZERO,    /* They are the files of DeepSpeed's ZeRO ranks in one folder. */
    CANDIDATE_LOOSE,   /* They merely share a folder. */
    CANDIDATE_DISTCP,  /* They are the parts of a PyTorch distributed checkpoint. */
};

struct candidate {
    const char *name; /* For model=. */
    enum candidate_kind kind;
    const char *home;                /* The folder that holds it; see path_home_size. */
    const char *stem, *variant;      /* As in struct model_folder; NULL if its names do not say. */
    const struct shard_index *index; /* For CANDIDATE_INDEXED. */
    /* By rank and then path, those with no rank last. An index may have lost them all. */
    struct candidate_file *files;
    size_t file_count, capacity;
    bool ranked;  /* Some file has a rank. */
    bool aside;   /* Each file is hidden or named as training state, and none has a rank. */
    bool pickled; /* It is made of plain torch.save files; see pickles.h. */
    bool module;  /* See struct model_record. */
    bool chosen;  /* files= admits it, or was not given. */
};

/* A zeroed list is empty. It lives in an arena. */
struct candidate_list {
    struct candidate *items;
    size_t count, capacity;
};

/* Appends a copy of `fresh`, which stays in place until the next call, and notes its place in
 * `by_key`. The key is borrowed. NULL on failure; past LIMIT_MODELS that is ERROR_TOO_LARGE. */
struct candidate *candidate_list_add(struct candidate_list *list, const struct candidate *fresh,
                                     const char *key, struct table *by_key, struct arena *arena,
                                     struct error *err);

int candidate_add_file(struct candidate *candidate, struct candidate_file file, struct arena *arena,
                       struct error *err);

/* Orders the files and sets `ranked`, after ranks were given or changed. */
void candidate_sort(struct candidate *candidate);
/* Whether its own metadata says what lies where, so that it needs no layout. */
bool candidate_is_described(const struct candidate *candidate);
/* A path that stands for it in a message. */
const char *candidate_path(const struct candidate *candidate);

#endif
