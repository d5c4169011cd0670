/* The bytes of a string tensor, which are UTF-32LE, as UTF-8. */
#ifndef FORMATS_MINDSPORE_UTF32_H
#define FORMATS_MINDSPORE_UTF32_H

#include "base/buffer.h"

/* Appends the text. Trailing NULs are dropped, as MindSpore drops them; one inside is kept. What is
 * no Unicode scalar value becomes U+FFFD. */
int utf32_to_utf8(struct buffer *out, struct bytes utf32, struct error *err);

#endif
