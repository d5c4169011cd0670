/* The safetensors parser. What it accepts is written again, and must read the same. */
#include <string.h>

#include "base/mem.h"
#include "formats/safetensors/safetensors.h"
#include "tests/fuzz/fuzz.h"

static void check_rewrite(const struct transcript *parsed)
{
    struct error err;
    struct tensor *tensors = mem_alloc(parsed->tensor_count, sizeof *tensors, &err);
    struct safetensors_contents contents = {.tensors = tensors,
                                            .tensor_count = parsed->tensor_count};
    struct transcript again = {0};
    struct buffer file = {0};

    assert(tensors);
    for (size_t i = 0; i < parsed->tensor_count; i++) {
        tensors[i] = parsed->tensors[i].tensor;
        fuzz_require(safetensors_check_tensor(&tensors[i], &err), &err);
    }
    fuzz_require(safetensors_header(&file, &contents, &err), &err);
    for (size_t i = 0; i < parsed->tensor_count; i++)
        fuzz_require(buffer_append(&file, parsed->tensors[i].content.data, tensors[i].bytes, &err),
                     &err);
    fuzz_require(transcript_parse(&again, FILE_TYPE_SAFETENSORS, (struct bytes){0}, bytes_in(&file),
                                  WHOLE, &err),
                 &err);
    assert(again.tensor_count == parsed->tensor_count);
    for (size_t i = 0; i < parsed->tensor_count; i++) {
        const struct tensor *found = &again.tensors[i].tensor;

        assert(strcmp(found->name, tensors[i].name) == 0 && found->flags == tensors[i].flags);
        assert(found->dtype == tensors[i].dtype && shape_equal(found->shape, tensors[i].shape));
    }
    transcript_release(&again);
    buffer_release(&file);
    free(tensors);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct transcript parsed = {0};

    if (fuzz_parse(&parsed, FILE_TYPE_SAFETENSORS, (struct bytes){0}, (struct bytes){data, size}))
        check_rewrite(&parsed);
    transcript_release(&parsed);
    return 0;
}
