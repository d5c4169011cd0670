/* The parsers of torch.save's files. They refuse nothing, and read no file that is cut short. */
#include "tests/fuzz/fuzz.h"

static struct torch_summary parse(enum file_type content, struct bytes input)
{
    struct transcript parsed = {0};
    bool accepted = fuzz_parse(&parsed, content, (struct bytes){0}, input);
    struct torch_summary summary = parsed.summary.torch;

    assert(accepted);
    transcript_release(&parsed);
    return summary;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum file_type content = size > 0 && data[0] == 'P' ? FILE_TYPE_TORCH : FILE_TYPE_TORCH_LEGACY;
    struct torch_summary summary = parse(content, (struct bytes){data, size});

    if (summary.unread[0])
        return 0;
    assert(summary.pickle_size > 0 && summary.pickle_offset + summary.pickle_size <= size);
    summary = parse(content, (struct bytes){data, size - 1});
    assert(summary.unread[0]);
    return 0;
}
