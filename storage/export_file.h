/* Writing ordinary files outside the store, for export. A file appears whole or not at all. */
#ifndef STORAGE_EXPORT_FILE_H
#define STORAGE_EXPORT_FILE_H

#include <stddef.h>

#include "base/error.h"

struct output;

/* Begins `folder`/`path`, making the folders on the way. `path` is relative and has no "..".
 * A file that is already there is ERROR_CONFLICT. output_close accepts NULL, and leaves no file
 * unless output_finish succeeded. */
int output_open(const char *folder, const char *path, struct output **out, struct error *err);
int output_write(struct output *output, const void *data, size_t size, struct error *err);
/* Makes the file durable and gives it its name. */
int output_finish(struct output *output, struct error *err);
void output_close(struct output *output);

#endif
