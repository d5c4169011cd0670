/* Writing ordinary files outside the store, for export. A file appears whole or not at all. */
#ifndef STORAGE_EXPORT_FILE_H
#define STORAGE_EXPORT_FILE_H

#include <stddef.h>

#include "base/error.h"

struct export_file;

/* Begins `folder`/`path`, making the folders on the way. `path` is relative and has no "..".
 * A file that is already there is ERROR_CONFLICT. export_file_close accepts NULL, and leaves no
 * file unless export_file_finish succeeded. */
int export_file_open(const char *folder, const char *path, struct export_file **out,
                     struct error *err);
int export_file_write(struct export_file *file, const void *data, size_t size, struct error *err);
/* Makes the file durable and gives it its name. */
int export_file_finish(struct export_file *file, struct error *err);
void export_file_close(struct export_file *file);

#endif
