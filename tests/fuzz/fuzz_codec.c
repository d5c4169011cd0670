/* The decoders on the input's object, and a round trip of its plain bytes, with each set of
 * kernels. Every codec is new, so its scratch memory is no larger than this input asks for. */
#include <stdlib.h>
#include <string.h>

#include "codecs/workspace.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/codecs/example.h"

static struct codec *new_codec(bool portable)
{
    struct codec *codec;
    struct error err;

    fuzz_require(codec_new(&codec, &err), &err);
    if (portable)
        codec->streams.kernels = &kernels_portable;
    return codec;
}

/* NULL if the object is refused. The portable side applies a difference in place. */
static uint8_t *decode(const struct example *example, struct bytes encoded, bool portable)
{
    size_t size = example->plain.size;
    struct bytes bases[CODEC_MAX_BASES] = {example->bases[0], example->bases[1]};
    struct codec *codec = new_codec(portable);
    uint8_t *out = malloc(size ? size : 1);
    struct error err;

    assert(out);
    if (portable && example->kind == CODEC_DIFFERENCE)
        bases[0].data = memcpy(out, bases[0].data, size);
    if (codec_decode(codec, encoded, bases, out, size, &err) < 0) {
        assert(err.kind == ERROR_DAMAGED);
        free(out);
        out = NULL;
    }
    codec_free(codec);
    return out;
}

static void check_object(const struct example *example)
{
    uint8_t *fast = decode(example, example->encoded, false);
    uint8_t *portable = decode(example, example->encoded, true);

    assert(!fast == !portable);
    assert(!fast || memcmp(fast, portable, example->plain.size) == 0);
    free(fast);
    free(portable);
}

static void check_round_trip(const struct example *example, bool portable)
{
    struct codec *codec = new_codec(portable);
    struct buffer object = {0};
    struct error err;

    if (codec_encode(codec, example->kind, example->dtype, example->plain, example->bases, &object,
                     &err) == 0) {
        uint8_t *out = decode(example, (struct bytes){object.data, object.size}, !portable);

        assert(out && memcmp(out, example->plain.data, example->plain.size) == 0);
        free(out);
    } else {
        assert(err.kind == ERROR_BAD_REQUEST);
    }
    buffer_release(&object);
    codec_free(codec);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct example example;

    if (!example_take(&(struct bytes){data, size}, &example))
        return 0;
    check_object(&example);
    check_round_trip(&example, false);
    check_round_trip(&example, true);
    example_release(&example);
    return 0;
}
