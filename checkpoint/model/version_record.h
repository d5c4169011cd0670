/* What commit settled about a version. proto/version_record.proto is the stored form. */
#ifndef CHECKPOINT_MODEL_VERSION_RECORD_H
#define CHECKPOINT_MODEL_VERSION_RECORD_H

#include <jansson.h>

#include "base/buffer.h"

/* Sets the keys of a manifest that commit decides: "metadata", "values", "warnings" (the files'
 * own included) and "source": {"kind", "layout", "ranks", "files"}. */
int version_record_describe(struct bytes encoded, json_t *manifest, struct error *err);

#endif
