/* A count of names with the first few of them, for a message that cannot list them all. */
#ifndef BASE_NAME_SAMPLE_H
#define BASE_NAME_SAMPLE_H

#include <stddef.h>

enum { NAME_SAMPLE_NAMES = 3 };

/* A zeroed sample is empty. */
struct name_sample {
    size_t count;
    const char *names[NAME_SAMPLE_NAMES];
};

/* Counts one more. The name is borrowed. */
void name_sample_add(struct name_sample *sample, const char *name);
/* Writes "'a', 'b', 'c' and 4 more", shortened to fit, and returns `text`. */
const char *name_sample_text(const struct name_sample *sample, char *text, size_t size);

#endif
