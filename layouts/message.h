/* Protobuf messages to and from bytes, with memory from an arena. */
#ifndef LAYOUTS_MESSAGE_H
#define LAYOUTS_MESSAGE_H

#include <protobuf-c/protobuf-c.h>

#include "base/arena.h"
#include "base/buffer.h"

/* `out` is the address of a pointer to the message, which is set to NULL if the bytes are not of
 * that type. A message that needs more than `room` bytes of memory is ERROR_TOO_LARGE. */
int message_unpack(const ProtobufCMessageDescriptor *type, struct bytes body, size_t room,
                   struct arena *arena, void *out, struct error *err);
int message_append(struct buffer *out, const ProtobufCMessage *message, struct error *err);
/* An array of pointers to `count` empty messages, as a repeated field takes it. */
void *message_array(const ProtobufCMessageDescriptor *type, size_t count, struct arena *arena,
                    struct error *err);

#endif
