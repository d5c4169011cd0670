#include "tests/unit/formats/records.h"

#include "formats/mindspore/ckpt.h"
#include "proto/checkpoint.pb-c.h"
#include "tests/unit/formats/expect.h"

static Ckpt__Tensor message_of(struct record_part part)
{
    Ckpt__Tensor tensor = CKPT__TENSOR__INIT;

    tensor.n_dims = part.shape.ndim;
    tensor.dims = (int64_t *)part.shape.dims;
    tensor.tensor_type = (char *)part.type;
    tensor.tensor_content = (ProtobufCBinaryData){part.content.size, (uint8_t *)part.content.data};
    return tensor;
}

static void put_value(struct buffer *out, const char *name, Ckpt__Value *value)
{
    Ckpt__Checkpoint file = CKPT__CHECKPOINT__INIT;
    size_t start = out->size;
    struct error err;

    value->tag = (char *)name;
    file.n_value = 1;
    file.value = &value;
    assert_ok(buffer_append_fill(out, 0, ckpt__checkpoint__get_packed_size(&file), &err));
    ckpt__checkpoint__pack(&file, out->data + start);
}

void put_record(struct buffer *out, const char *name, const char *type, struct shape shape,
                struct bytes content)
{
    Ckpt__Tensor tensor = message_of((struct record_part){type, shape, content});
    Ckpt__Value value = CKPT__VALUE__INIT;

    value.content_case = CKPT__VALUE__CONTENT_TENSOR;
    value.tensor = &tensor;
    put_value(out, name, &value);
}

void put_map_record(struct buffer *out, const char *name, const struct record_part *parts,
                    size_t count)
{
    Ckpt__MapTensor map = CKPT__MAP_TENSOR__INIT;
    Ckpt__Value value = CKPT__VALUE__INIT;
    Ckpt__Tensor tensors[4], *pointers[4];

    for (size_t i = 0; i < count; i++) {
        tensors[i] = message_of(parts[i]);
        pointers[i] = &tensors[i];
    }
    map.n_tensor = count;
    map.tensor = pointers;
    value.content_case = CKPT__VALUE__CONTENT_MAPTENSOR;
    value.maptensor = &map;
    put_value(out, name, &value);
}

void put_trailer(struct buffer *out, uint32_t crc)
{
    uint8_t trailer[CKPT_TRAILER_SIZE];

    ckpt_trailer(crc, trailer);
    put(out, (struct bytes){trailer, sizeof trailer});
}
