/* The built-in name maps. Each is hugging_face.json joined with one framework's file, which leads
 * from that framework to Hugging Face, and is run in reverse for the way back. */
#ifndef LAYOUTS_MAPS_BUILTIN_H
#define LAYOUTS_MAPS_BUILTIN_H

#include <stdbool.h>

#include "base/buffer.h"

/* Whether the name begins with "builtin:", as that of no stored map can. */
bool builtin_map_is_meant(const char *name);
/* An unknown name is ERROR_NOT_FOUND, and lists the known ones. */
int builtin_map_check(const char *name, struct error *err);
/* Appends the document, which a user could store as it is. */
int builtin_map_write(const char *name, struct buffer *out, struct error *err);

#endif
