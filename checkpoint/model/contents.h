/* The contents of a committed version: its files, and the models that its commit found in them.
 * It never changes and holds no lease, so threads share it through the store's cache. */
#ifndef CHECKPOINT_MODEL_CONTENTS_H
#define CHECKPOINT_MODEL_CONTENTS_H

#include "base/cache.h"
#include "checkpoint/catalog/version.h"
#include "checkpoint/survey/side_files.h"

struct contents {
    const struct file_row *files; /* By path. */
    size_t file_count;
    struct version_record record; /* Always surveyed. */
    bool of_format_1;             /* Its commit recorded no survey, which was made on loading. */

    /* The rest is the module's own. */
    struct version_row row;
    struct cached cached;
    struct arena arena;
};

/* An open version is "not_committed". The caller ends *out with contents_close, which accepts
 * NULL. */
int contents_open(const struct version *version, const struct contents **out, struct error *err);
void contents_close(const struct contents *contents);

/* The model that model= names, or the main one if `name` is NULL. Fails with "no_weights",
 * "model_required" or ERROR_NOT_FOUND, and lists the names. */
int contents_choose(const struct contents *contents, const char *name,
                    const struct model_record **out, struct error *err);
/* The model of that name, or NULL. */
const struct model_record *contents_find_model(const struct contents *contents, const char *name);

/* The file at that path, or NULL. */
const struct file_row *contents_find_file(const struct contents *contents, const char *path);
/* `file` is one of `files`. */
enum file_use contents_use(const struct contents *contents, const struct file_row *file);

/* For the next two, `folder` is that of a model of the record, or the record's own for a version
 * that lends its config. */

/* Sets *out to the config.json, or to NULL. Two that are as likely are "config_ambiguous". */
int contents_config(const struct contents *contents, const struct model_folder *folder,
                    const struct file_row **out, struct error *err);
/* As side_files_list. The config is among them, so this fails as contents_config does. */
int contents_side_files(const struct contents *contents, const struct model_folder *folder,
                        struct arena *arena, struct side_file **out, size_t *count,
                        struct error *err);

#endif
