/* A pickle, as torch.save's and as a distributed checkpoint's .metadata. */
#include <string.h>

#include "base/checked.h"
#include "formats/pytorch/distcp.h"
#include "formats/pytorch/tensors.h"
#include "tests/fuzz/fuzz.h"

/* Returns the pickle's size, or 0 if it has no end. */
static uint64_t scan_in_steps(struct bytes input, size_t step)
{
    struct pickle_scan scan = {0};
    struct error err = {0};
    size_t used = 0;

    for (size_t at = 0; at < input.size && !scan.done; at += used) {
        struct bytes part = {input.data + at, min_u64(step, input.size - at)};

        if (!fuzz_accepted(pickle_scan_push(&scan, part, &used, &err), &err))
            return 0;
    }
    return scan.done ? scan.size : 0;
}

static void check_tensor(const struct torch_tensors *found, const struct torch_tensor *tensor)
{
    struct shape shape = tensor->tensor.shape;
    __extension__ unsigned __int128 last = tensor->offset;

    assert((tensor->refusal != NULL) == (tensor->storage == TORCH_NO_STORAGE));
    if (tensor->refusal || tensor->tensor.bytes == 0)
        return;
    assert(tensor->storage < found->storage_count);
    for (uint32_t k = 0; k < shape.ndim; k++)
        last += __extension__(unsigned __int128)(shape.dims[k] - 1) * tensor->strides[k];
    assert((last + 1) * (dtype_bits(tensor->tensor.dtype) / 8) <=
           found->storages[tensor->storage].bytes);
}

static void check_item(const struct distcp_metadata *metadata, const struct distcp_item *item)
{
    for (size_t i = 0; i < item->chunk_count; i++) {
        const struct distcp_chunk *chunk = &item->chunks[i];

        assert(chunk->span.file < metadata->file_count);
        assert(chunk->span.offset + chunk->span.size <= metadata->files[chunk->span.file].bytes);
        for (uint32_t k = 0; k < item->shape.ndim; k++)
            assert(chunk->sizes[k] > 0 &&
                   chunk->offsets[k] <= item->shape.dims[k] - chunk->sizes[k]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes input = {data, size};
    uint64_t end = scan_in_steps(input, size);
    struct distcp_metadata metadata;
    struct torch_tensors found;
    struct arena arena = {0};
    struct error err = {0};
    struct pickle pickle;

    assert(end == scan_in_steps(input, 1 + size % 7));
    if (fuzz_accepted(pickle_read(input, &arena, &pickle, &err), &err)) {
        assert(pickle.size == end);
        if (fuzz_accepted(torch_tensors_find(&pickle, &arena, &found, &err), &err)) {
            for (size_t i = 0; i < found.count; i++)
                check_tensor(&found, &found.tensors[i]);
        }
        if (fuzz_accepted(distcp_metadata_read(input, &arena, &metadata, &err), &err)) {
            for (size_t i = 0; i < metadata.item_count; i++)
                check_item(&metadata, &metadata.items[i]);
        }
    }
    arena_release(&arena);
    return 0;
}
