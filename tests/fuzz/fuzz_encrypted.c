/* The frame decoder. Each input is read as an encrypted file, with a key and without. Since no
 * mutation survives GCM, it is also taken for plaintext, sealed, and read through the frames. */
#include "tests/fuzz/fuzz.h"
#include "tests/unit/formats/oracle.h"

/* The key of the seeds. */
#define KEY LITERAL("defghijklmnopqrs")

static void check_windows(const struct transcript *parsed, struct bytes file)
{
    for (size_t i = 0; i < parsed->frame_count; i++) {
        uint64_t size = parsed->frames[i].plain_size, offset = size / 3;

        assert(size == 0 || oracle_window_agrees(parsed, file, KEY, i, offset, size - offset));
    }
}

static void read_as_frames(struct bytes input)
{
    struct transcript opened = {0}, locked = {0};
    bool is_walked = fuzz_parse(&locked, FILE_TYPE_ENCRYPTED, (struct bytes){0}, input);

    assert(locked.stream.size == 0);
    if (fuzz_parse(&opened, FILE_TYPE_ENCRYPTED, KEY, input)) {
        assert(is_walked && locked.frame_count == opened.frame_count);
        check_windows(&opened, input);
    }
    transcript_release(&opened);
    transcript_release(&locked);
}

static void read_through_frames(struct bytes input)
{
    enum cipher_mode mode = CIPHER_AES_GCM + input.size % 3;
    struct transcript plain = {0}, opened = {0};
    struct buffer file = {0};
    struct error err;
    bool accepted = transcript_parse(&plain, FILE_TYPE_CKPT, KEY, input, WHOLE, &err) == 0;
    bool opens;

    fuzz_require(oracle_encrypt(&file, mode, KEY, input, 1 + input.size / 3, &err), &err);
    opens = fuzz_accepted(
        transcript_parse(&opened, FILE_TYPE_ENCRYPTED, KEY, bytes_in(&file), WHOLE, &err), &err);
    assert(opens == accepted && (!opens || transcript_equal(&plain, &opened)));
    transcript_release(&plain);
    transcript_release(&opened);
    buffer_release(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_as_frames((struct bytes){data, size});
    if (size > 0)
        read_through_frames((struct bytes){data, size});
    return 0;
}
