/* Records what a weights parser or a tar parser emits, and aborts if the events break a promise of
 * formats/parser.h or formats/tar/tar.h. The unit tests and the fuzzers share it. */
#ifndef TESTS_UNIT_FORMATS_TRANSCRIPT_H
#define TESTS_UNIT_FORMATS_TRANSCRIPT_H

#include "formats/parser.h"

/* How the input is cut into pushes: first `first` bytes, then `step` at a time. 0 means all that is
 * left. With a seed, each push has a random size up to `step` instead. */
struct cutting {
    size_t first, step;
    uint64_t seed;
};

#define WHOLE ((struct cutting){0})

struct transcript_tensor {
    struct tensor tensor; /* As `end` gave it. */
    size_t replaces;
    size_t start; /* The size of the stream at `begin`. */
    struct buffer content;
};

/* A zeroed transcript is ready. It is released even after a failed parse. */
struct transcript {
    struct buffer stream; /* The skeleton and data events, or a tar's file data, end to end. */
    struct buffer log;    /* A line for every other event, which no cutting may change. */
    struct transcript_tensor *tensors;
    size_t tensor_count, tensor_capacity;
    struct cipher_frame *frames;
    size_t frame_count, frame_capacity;
    struct parser_summary summary;
    struct arena arena;
    size_t storage_count;
    bool is_open, has_short_storage;
    uint64_t member_end;
};

int transcript_parse(struct transcript *out, enum file_type content, struct bytes key,
                     struct bytes input, struct cutting cutting, struct error *err);
/* Logs "file PATH SIZE" and "link PATH TARGET". */
int transcript_untar(struct transcript *out, struct bytes input, struct cutting cutting,
                     struct error *err);
bool transcript_equal(const struct transcript *a, const struct transcript *b);
void transcript_release(struct transcript *transcript);

static inline struct bytes bytes_in(const struct buffer *buf)
{
    return (struct bytes){buf->data, buf->size};
}

/* The bytes of a string literal, NULs included. */
#define LITERAL(text) ((struct bytes){(const uint8_t *)(text), sizeof(text) - 1})

bool bytes_equal(struct bytes a, struct bytes b);

#endif
