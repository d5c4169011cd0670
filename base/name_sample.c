#include "base/name_sample.h"

#include <stdio.h>

#include "base/checked.h"

void name_sample_add(struct name_sample *sample, const char *name)
{
    if (sample->count < NAME_SAMPLE_NAMES)
        sample->names[sample->count] = name;
    sample->count++;
}

const char *name_sample_text(const struct name_sample *sample, char *text, size_t size)
{
    size_t shown = min_u64(sample->count, NAME_SAMPLE_NAMES), used = 0;

    text[0] = '\0';
    for (size_t i = 0; i < shown && used < size; i++)
        used +=
            (size_t)snprintf(text + used, size - used, "%s'%s'", i ? ", " : "", sample->names[i]);
    if (sample->count > shown && used < size)
        snprintf(text + used, size - used, " and %zu more", sample->count - shown);
    return text;
}
