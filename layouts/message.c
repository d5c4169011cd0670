#include "layouts/message.h"

#include <stdbool.h>
#include <string.h>

struct lender {
    struct arena *arena;
    size_t room;
    struct error *err;
    bool failed;
};

static void *lend(void *context, size_t size)
{
    struct lender *lender = context;
    void *memory = NULL;

    if (size > lender->room) {
        (void)error_set(lender->err, ERROR_TOO_LARGE, "the file has too many entries");
    } else {
        lender->room -= size;
        memory = arena_alloc(lender->arena, 1, size, lender->err);
    }
    lender->failed = lender->failed || !memory;
    return memory;
}

static void leave_to_arena(void *context, void *memory)
{
    (void)context;
    (void)memory;
}

int message_unpack(const ProtobufCMessageDescriptor *type, struct bytes body, size_t room,
                   struct arena *arena, void *out, struct error *err)
{
    struct lender lender = {arena, room, err, false};
    ProtobufCAllocator allocator = {lend, leave_to_arena, &lender};
    ProtobufCMessage *message = protobuf_c_message_unpack(type, &allocator, body.size, body.data);

    memcpy(out, &message, sizeof message);
    return lender.failed ? -1 : 0;
}

int message_append(struct buffer *out, const ProtobufCMessage *message, struct error *err)
{
    size_t size = protobuf_c_message_get_packed_size(message);

    if (buffer_append_fill(out, 0, size, err) < 0)
        return -1;
    protobuf_c_message_pack(message, out->data + out->size - size);
    return 0;
}

void *message_array(const ProtobufCMessageDescriptor *type, size_t count, struct arena *arena,
                    struct error *err)
{
    void **array = arena_alloc(arena, count, sizeof *array, err);
    uint8_t *messages = array ? arena_alloc(arena, count, type->sizeof_message, err) : NULL;

    if (!messages)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        array[i] = messages + i * type->sizeof_message;
        protobuf_c_message_init(type, array[i]);
    }
    return array;
}
