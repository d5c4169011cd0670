/* The warnings of one commit, as its manifest lists them. A zeroed list is empty. */
#ifndef CHECKPOINT_CATALOG_WARNINGS_H
#define CHECKPOINT_CATALOG_WARNINGS_H

#include <jansson.h>

#include "base/error.h"

struct warnings {
    json_t *listed, *counts;
};

/* Past a few of one code, the rest are only counted. A NULL list takes and forgets them. */
int warnings_add(struct warnings *warnings, struct error *err, const char *code, const char *format,
                 ...) PRINTF_LIKE(4, 5);
/* A new array of {"code", "detail"}, or NULL if memory runs out. */
json_t *warnings_json(const struct warnings *warnings);
void warnings_release(struct warnings *warnings);

#endif
