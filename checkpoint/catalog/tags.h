/* Tags name committed versions and protect them. The caller ends each *out with json_decref. */
#ifndef CHECKPOINT_CATALOG_TAGS_H
#define CHECKPOINT_CATALOG_TAGS_H

#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"
#include "base/precondition.h"
#include "checkpoint/store.h"

/* Sets or moves a tag. `body` is {"version": REFERENCE}; *out is {"run", "tag", "version", "id"}.
 * A precondition is judged by that id. */
int tags_put(struct store *store, const char *run, const char *tag, struct bytes body,
             struct precondition precondition, bool *created, json_t **out, struct error *err);
int tags_get(struct store *store, const char *run, const char *tag, json_t **out,
             struct error *err);
int tags_delete(struct store *store, const char *run, const char *tag,
                struct precondition precondition, struct error *err);

#endif
