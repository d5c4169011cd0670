/* What the fuzz targets share. A finding is a crash, a sanitizer's report or a failed assert. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

#include "tests/unit/formats/transcript.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Aborts with the message unless the call, which had no reason to fail, succeeded. */
void fuzz_require(int rc, const struct error *err);
/* Aborts unless a failure blames the input, in words. Returns whether the call succeeded. */
bool fuzz_accepted(int rc, const struct error *err);

/* Parses the input whole and in small pushes, which must come to the same events or the same
 * refusal. Returns whether it was accepted; the caller releases *out either way. */
bool fuzz_parse(struct transcript *out, enum file_type content, struct bytes key,
                struct bytes input);

#endif
