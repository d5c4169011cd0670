/* A version's whole files, and the roles that Hugging Face gives them by name. */
#ifndef CHECKPOINT_PLAN_VERSION_FILES_H
#define CHECKPOINT_PLAN_VERSION_FILES_H

#include "checkpoint/catalog/version.h"
#include "checkpoint/catalog/version_record.h"
#include "storage/index/files.h"

struct version_files {
    const struct file_row *rows; /* Ordered by path. */
    size_t count;
};

int version_files_load(const struct version *version, struct arena *arena,
                       struct version_files *out, struct error *err);

/* What the commit settled, which says which files hold the weights. *out lives in the arena. */
int version_files_settled(const struct version *version, struct arena *arena,
                          struct version_record *out, struct error *err);

/* The config.json of a committed version: the one beside its weights or nearest above them, else
 * the one nearest the top, else NULL. Several that are as near and differ are ERROR_CONFLICT. */
int version_files_config(const struct version *version, const struct version_files *files,
                         const struct file_row **out, struct error *err);

/* Whether the top folder holds a file that a Hugging Face loader starts from. */
bool version_files_have_hf_entry(const struct version_files *files);
/* Whether a file of that base name goes with a model's weights: its config, tokenizer and such. */
bool version_files_is_hf_companion(const char *name);

#endif
