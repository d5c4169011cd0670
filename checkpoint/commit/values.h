/* The scalars and strings that a manifest repeats. */
#ifndef CHECKPOINT_COMMIT_VALUES_H
#define CHECKPOINT_COMMIT_VALUES_H

#include "checkpoint/catalog/version_record.h"
#include "checkpoint/catalog/warnings.h"
#include "checkpoint/record/file_record.h"
#include "layouts/layout.h"

/* A zeroed one is empty. */
struct values {
    json_t *by_name;
    size_t bytes;
    bool left_out;
};

/* Notes one piece, unless an earlier one had that name. */
int values_add(struct values *values, const char *name, const struct piece *piece,
               struct error *err);
/* Notes the file's scalars and strings, unless an earlier file had them. */
int values_collect(struct values *values, const struct layout *layout,
                   const struct model_source *source, const struct file_record *record,
                   struct error *err);
/* Gives a new reference to the JSON object, and warns if values were left out. */
int values_finish(const struct values *values, struct warnings *warnings, json_t **out,
                  struct error *err);
void values_release(struct values *values);

/* A piece's value, which the caller ends with json_decref; NULL if it is not known or has no JSON
 * form. */
int values_read(const struct piece *piece, json_t **out, struct error *err);

#endif
