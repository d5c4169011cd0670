/* An encoded object with its base and its plain bytes, as make_codec_corpus.py writes them: three
 * parts, each after a u32 with its size. The last two are repeated to the size that the object
 * states, so an example of several blocks stays small. */
#ifndef TESTS_UNIT_CODECS_EXAMPLE_H
#define TESTS_UNIT_CODECS_EXAMPLE_H

#include "codecs/codec.h"

/* Each part is an allocation of its exact size, so that the sanitizer sees a step past it. */
struct example {
    enum codec_kind kind;
    enum dtype dtype;
    struct bytes encoded, plain, bases[CODEC_MAX_BASES];
};

/* Takes an example from the front of `in`, unless that is cut short or states more than 1 MiB. */
bool example_take(struct bytes *in, struct example *out);
void example_release(struct example *example);

#endif
