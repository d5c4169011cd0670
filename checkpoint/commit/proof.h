/* The proof that an attempt's files make a version. It changes nothing in the store.
 *
 * commit_proof.c runs the steps in the order in which they are declared here. Those that need only
 * the list of files come first, so that a rank that commits too early costs little. */
#ifndef CHECKPOINT_COMMIT_PROOF_H
#define CHECKPOINT_COMMIT_PROOF_H

#include "checkpoint/commit/commit.h"
#include "checkpoint/model/build.h"

struct shard_index;

/* A file that is taken to hold weights. */
struct proof_file {
    const struct file_row *row;
    int64_t rank;                    /* RANK_NONE if nothing gives it one. */
    struct version_source source;    /* Its rank is set by proof_sort_files. */
    bool locked;                     /* Encrypted, and uploaded without its key. */
    const struct shard_index *index; /* The index that names it, or NULL. */
    size_t index_file;               /* Its place among that index's files. */
};

enum { STEP_COUNTERS = 5 };

/* The first file that had a step counter, and what it said. */
struct step_witness {
    const char *path;
    json_t *value;        /* NULL if the file is encrypted. */
    struct digest digest; /* Of its bytes. */
    struct digest key_check;
};

/* The caller sets the first group of fields and zeroes the rest. */
struct proof {
    struct store *store;
    const struct commit_options *options;
    json_t *metadata;            /* Borrowed. */
    const struct file_row *rows; /* In every state but dropped, by path. */
    size_t row_count;
    const char *id; /* What the version will be known by. */

    /* After success. */
    struct buffer record;
    const struct model *model; /* NULL if the version has no views. */
    bool incremental;
    /* After a failure: an array of absent ranks, or NULL. */
    json_t *missing_ranks;

    /* The steps' own. */
    struct arena arena;
    struct proof_file *files;
    size_t file_count;
    bool ranked; /* Some file has a rank. */
    struct shard_index *indexes;
    const struct layout *mindformers; /* The layout, if it is that of a metadata.json. */
    struct layout *bystander;         /* A strategy that lay beside files with no rank. */
    const char *layout_path;          /* A file that the layout came from; NULL if none did. */
    bool layout_assumed;              /* Nothing gave one, so every tensor is taken as whole. */
    struct model_builder builder;
    struct step_witness steps[STEP_COUNTERS];
    json_t *warnings, *warning_counts;
    json_t *values;
    size_t value_bytes;
    bool values_left_out;
};

/* Files that do not make a version are ERROR_CONFLICT. */
int proof_run(struct proof *proof, struct error *err);
void proof_release(struct proof *proof);

/* commit_files.c */

/* Refuses an attempt whose files are contested or unfinished. */
int proof_check_uploads(struct proof *proof, struct error *err);
/* Fills `files`, in the order of their paths, with the weights files that may count. */
int proof_choose_files(struct proof *proof, struct error *err);
/* Orders them by rank, and leaves out those whose `row` was set to NULL. */
void proof_sort_files(struct proof *proof);
/* The whole file at that path, or NULL. */
const struct file_row *proof_find_row(const struct proof *proof, const char *path);
/* Whether files= would admit a file of that path. */
bool proof_wants(const struct proof *proof, const char *path);
/* Whether a whole file may describe the others: it is no macOS companion. */
bool proof_may_describe(const struct file_row *row);
size_t proof_folder_length(const char *path);
bool proof_same_folder(const char *a, const char *b);

/* commit_shards.c */

/* Lets the indexes say which files count, and finds missing shards. `files` is in path order. */
int proof_apply_indexes(struct proof *proof, struct error *err);
/* Sets the pieces that the file's index passes over, and checks that it has the others. */
int proof_check_shard(struct proof *proof, struct proof_file *file,
                      const struct file_record *record, struct error *err);
void proof_release_indexes(struct proof *proof);

/* commit_mindformers.c */

/* Gives the files of a MindFormers save their ranks, and reads its metadata. */
int proof_read_mindformers(struct proof *proof, struct error *err);
/* Marks a rank present unless the metadata names a file of it that is absent. */
int proof_mark_mindformers_ranks(struct proof *proof, bool *present, uint32_t count,
                                 struct error *err);

/* commit_steps.c */

/* Refuses files whose paths name different steps. */
int proof_check_step_names(const struct proof *proof, struct error *err);
/* Refuses a file whose step counters differ from those of the files before it, and warns of one
 * whose epoch does. */
int proof_check_step_values(struct proof *proof, const struct proof_file *file,
                            const struct file_record *record, struct error *err);

/* commit_ranks.c */

/* Sets missing_ranks to those below `count` that have no file, if there are any. */
int proof_list_missing(struct proof *proof, uint32_t count, struct error *err);
/* Checks the files' ranks against a job of that size. */
int proof_check_job(struct proof *proof, uint32_t ranks, struct error *err);
/* Refuses a stage of the fitted layout that has no file. */
int proof_check_stages(struct proof *proof, struct error *err);
/* PyTorch records no whole shapes, so only its file names can show that a slice is absent. */
int proof_check_pytorch_files(struct proof *proof, struct error *err);

/* commit_layout.c */

/* Sets the builder's layout: the one that was named, else what the version's files say. */
int proof_find_layout(struct proof *proof, struct error *err);
/* Adds a file to a layout that is made of its files' own metadata. */
int proof_extend_layout(struct proof *proof, const struct proof_file *file,
                        const struct file_record *record, struct error *err);

/* commit_report.c */

/* Adds a warning. Past a few of one code, the rest are only counted. */
int proof_warn(struct proof *proof, struct error *err, const char *code, const char *format, ...)
    PRINTF_LIKE(4, 5);
int proof_repeat_warnings(struct proof *proof, const struct file_record *record, struct error *err);
/* Turns what the build found into warnings, and says whether the version can have views. */
int proof_report_findings(struct proof *proof, const struct model_findings *findings,
                          enum version_readiness *readiness, struct error *err);
/* Appends the JSON that the manifest shows of the commit. `layout` may be NULL. */
int proof_describe(struct proof *proof, const struct layout *layout, struct buffer *out,
                   struct error *err);

/* commit_values.c */

/* Notes the file's scalars and strings, unless an earlier file had them. */
int proof_collect_values(struct proof *proof, const struct proof_file *file,
                         const struct file_record *record, struct error *err);
/* A piece's value, which the caller ends with json_decref; NULL if it is not known or has no JSON
 * form. */
int proof_read_value(const struct piece *piece, json_t **out, struct error *err);

#endif
