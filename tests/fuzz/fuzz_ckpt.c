/* The .ckpt parser. What it accepts is written again, and protobuf-c must read the same in that. */
#include "formats/mindspore/ckpt.h"
#include "formats/mindspore/utf32.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/formats/oracle.h"

static void check_rewrite(const struct transcript_tensor *kept)
{
    struct buffer file = {0}, text = {0};
    struct transcript again = {0};
    struct error err;

    if (ckpt_check_tensor(&kept->tensor, &err) < 0)
        return;
    if (kept->tensor.dtype == DTYPE_STR)
        fuzz_require(utf32_to_utf8(&text, bytes_in(&kept->content), &err), &err);
    fuzz_require(ckpt_record_header(&file, &kept->tensor, 0, &err), &err);
    fuzz_require(buffer_append(&file, kept->content.data, kept->content.size, &err), &err);
    fuzz_require(
        transcript_parse(&again, FILE_TYPE_CKPT, (struct bytes){0}, bytes_in(&file), WHOLE, &err),
        &err);
    assert(again.tensor_count == 1 && again.tensors[0].tensor.flags == kept->tensor.flags);
    assert(shape_equal(again.tensors[0].tensor.shape, kept->tensor.shape));
    /* Opaque records stay as they came, and protobuf-c refuses padded varints that are legal. */
    assert(tensor_is_opaque(&kept->tensor) || oracle_protobuf_agrees(&again));
    transcript_release(&again);
    buffer_release(&file);
    buffer_release(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct transcript parsed = {0};

    if (fuzz_parse(&parsed, FILE_TYPE_CKPT, (struct bytes){0}, (struct bytes){data, size})) {
        for (size_t i = 0; i < parsed.tensor_count; i++)
            check_rewrite(&parsed.tensors[i]);
    }
    transcript_release(&parsed);
    return 0;
}
