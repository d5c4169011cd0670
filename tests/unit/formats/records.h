/* .ckpt records for tests, packed by protobuf-c. */
#ifndef TESTS_UNIT_FORMATS_RECORDS_H
#define TESTS_UNIT_FORMATS_RECORDS_H

#include "base/buffer.h"
#include "base/tensor.h"

#define SHAPE(...)                                                                                 \
    ((struct shape){sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t),                          \
                    (uint64_t[]){__VA_ARGS__}})
#define SCALAR ((struct shape){0})

struct record_part {
    const char *type;
    struct shape shape;
    struct bytes content;
};

void put_record(struct buffer *out, const char *name, const char *type, struct shape shape,
                struct bytes content);
/* Up to four parts. */
void put_map_record(struct buffer *out, const char *name, const struct record_part *parts,
                    size_t count);
void put_trailer(struct buffer *out, uint32_t crc);

#endif
