/* As much of XML as S3's listings and errors use: plain elements with escaped text. */
#ifndef STORAGE_S3_XML_H
#define STORAGE_S3_XML_H

#include <stdbool.h>

#include "base/buffer.h"

/* Finds the first <name>...</name>, gives what is between the tags, and moves *within past it. */
bool xml_next(struct bytes *within, const char *name, struct bytes *content);
/* Writes the unescaped text of the first such element. False if there is none or it does not fit.
 */
bool xml_text(struct bytes within, const char *name, char *out, size_t room);

#endif
