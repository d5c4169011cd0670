/* The source layout of a model: the one that was named, else what the version's own files say. */
#ifndef CHECKPOINT_COMMIT_SOURCE_LAYOUT_H
#define CHECKPOINT_COMMIT_SOURCE_LAYOUT_H

#include "checkpoint/catalog/version_record.h"
#include "checkpoint/commit/commit.h"
#include "checkpoint/record/file_record.h"
#include "checkpoint/survey/survey.h"

/* A zeroed one is safe to release. */
struct source_layout {
    struct layout *layout; /* Owned, until a builder takes it over. */
    const char *name;      /* That of layout=, or NULL. */
    const char *found_in;  /* The path of a file that it, or the next, came from; or NULL. */
    /* A strategy that lies beside files with no rank. It does not place them, but casts doubt. */
    struct layout *unranked_strategy;
    bool assumed; /* Nothing gave one, so every tensor is taken as whole. */
};

/* For any candidate but a MindFormers save. Rank files with neither a layout nor ranks= are
 * "layout_required". */
int source_layout_find(struct store *store, const char *run, struct survey *survey,
                       const struct candidate *candidate, const struct commit_options *options,
                       struct source_layout *out, struct warnings *warnings, struct error *err);
void source_layout_release(struct source_layout *source);

/* Adds a file to `layout`, if that is made of its files' own metadata. */
int source_layout_extend(const struct source_layout *source, struct layout *layout,
                         const struct model_source *file, const struct file_record *record,
                         struct error *err);

/* The manifest's "source", or NULL if memory runs out. Any of the pointers may be NULL. */
json_t *source_layout_json(const struct layout *layout, const char *name, const char *found_in,
                           size_t file_count);

#endif
