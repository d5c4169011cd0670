/* A version described for its users. */
#ifndef CHECKPOINT_CATALOG_MANIFEST_H
#define CHECKPOINT_CATALOG_MANIFEST_H

#include <jansson.h>

#include "base/buffer.h"
#include "checkpoint/store.h"
#include "storage/index/versions.h"

/* The manifest of an open or committed version. The caller ends *out with json_decref. */
int manifest_load(struct store *store, const struct version_row *row, json_t **out,
                  struct error *err);
/* The same from a VersionRecord that is not stored, as a dry run has. */
int manifest_build(struct store *store, const struct version_row *row, struct bytes record,
                   json_t **out, struct error *err);

#endif
