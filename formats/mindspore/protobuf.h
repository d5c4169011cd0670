/* Protobuf's wire format, as far as streaming a .ckpt file needs it. For this folder only. */
#ifndef FORMATS_MINDSPORE_PROTOBUF_H
#define FORMATS_MINDSPORE_PROTOBUF_H

#include <stddef.h>
#include <stdint.h>

enum wire_type { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };

/* A field's number and wire type, as they are written. The schema is proto/checkpoint.proto. */
enum {
    KEY_RECORD = 1 << 3 | WIRE_BYTES,
    KEY_TAG = 1 << 3 | WIRE_BYTES,
    KEY_TENSOR = 2 << 3 | WIRE_BYTES,
    KEY_MAP = 3 << 3 | WIRE_BYTES,
    KEY_MAP_TENSOR = 1 << 3 | WIRE_BYTES,
    KEY_DIM = 1 << 3 | WIRE_VARINT,
    KEY_PACKED_DIMS = 1 << 3 | WIRE_BYTES,
    KEY_TYPE = 2 << 3 | WIRE_BYTES,
    KEY_CONTENT = 3 << 3 | WIRE_BYTES,
};

enum { VARINT_MAX_SIZE = 10 };

/* A varint that is being read. A zeroed one is ready. */
struct varint {
    uint64_t value;
    unsigned shift;
};

enum varint_state { VARINT_MORE, VARINT_DONE, VARINT_TOO_LONG };

static inline enum varint_state varint_add(struct varint *varint, uint8_t byte)
{
    if (varint->shift == 63 && byte > 1)
        return VARINT_TOO_LONG;
    varint->value |= (uint64_t)(byte & 0x7f) << varint->shift;
    varint->shift += 7;
    return byte & 0x80 ? VARINT_MORE : VARINT_DONE;
}

/* Returns the number of bytes written. */
static inline size_t varint_store(uint8_t out[VARINT_MAX_SIZE], uint64_t value)
{
    size_t size = 0;

    for (; value > 0x7f; value >>= 7)
        out[size++] = (uint8_t)(value | 0x80);
    out[size++] = (uint8_t)value;
    return size;
}

#endif
