/* Second opinions and round trips that the unit tests and the fuzzers share. */
#ifndef TESTS_UNIT_FORMATS_ORACLE_H
#define TESTS_UNIT_FORMATS_ORACLE_H

#include "tests/unit/formats/transcript.h"

/* Whether protobuf-c, given the whole .ckpt file, finds the tensors of the transcript. */
bool oracle_protobuf_agrees(const struct transcript *parsed);

/* Appends `plain` as frames of `frame_size` bytes. */
int oracle_encrypt(struct buffer *out, enum cipher_mode mode, struct bytes key, struct bytes plain,
                   size_t frame_size, struct error *err);
/* Whether a range of one frame, decrypted on its own, equals what the parser streamed. */
bool oracle_window_agrees(const struct transcript *parsed, struct bytes file, struct bytes key,
                          size_t frame, uint64_t offset, size_t size);

#endif
