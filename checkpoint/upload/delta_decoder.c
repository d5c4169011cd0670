#include "checkpoint/upload/delta_decoder.h"

#include <string.h>

#include "base/checked.h"
#include "base/mem.h"
#include "base/metrics.h"
#include "checkpoint/upload/delta_base.h"
#include "formats/delta/delta.h"

/* After so many reads of the base, the decoder asks whether its client is still there. */
enum { READS_PER_WATCH = 64 };

struct delta_decoder {
    const struct upload_request *request;
    delta_output *output;
    void *context;
    struct delta_parser *parser;
    struct wide_hasher *hasher;
    /* These are NULL without a base. */
    struct delta_base *base;
    uint8_t *window;
    uint64_t reads;
};

static int emit(void *context, struct bytes bytes, struct error *err)
{
    struct delta_decoder *decoder = context;

    wide_hasher_add(decoder->hasher, bytes.data, bytes.size);
    return decoder->output(decoder->context, bytes, err);
}

static int require_base(const struct delta_decoder *decoder, struct error *err)
{
    if (decoder->base)
        return 0;
    return error_set(err, ERROR_BAD_FORMAT,
                     "the delta takes bytes from a base; name it with base=RUN/VERSION");
}

static int fill_window(struct delta_decoder *decoder, uint64_t offset, size_t size,
                       struct error *err)
{
    const struct account_watch *watch = &decoder->request->watch;

    if (++decoder->reads % READS_PER_WATCH == 0 && watch->is_abandoned &&
        watch->is_abandoned(watch->context))
        return error_set(err, ERROR_UNAVAILABLE, "the client left while its base was being read");
    return delta_base_read(decoder->base, offset, decoder->window, size, err);
}

static int on_file(void *context, const char *path, struct error *err)
{
    struct delta_decoder *decoder = context;

    return require_base(decoder, err) < 0 ? -1 : delta_base_choose(decoder->base, path, err);
}

static int on_copy(void *context, uint64_t offset, uint64_t size, struct error *err)
{
    struct delta_decoder *decoder = context;

    if (require_base(decoder, err) < 0 || delta_base_claim(decoder->base, offset, size, err) < 0)
        return -1;
    for (uint64_t done = 0; done < size; done += DELTA_WINDOW) {
        size_t step = min_u64(size - done, DELTA_WINDOW);

        if (fill_window(decoder, offset + done, step, err) < 0 ||
            emit(decoder, (struct bytes){decoder->window, step}, err) < 0)
            return -1;
    }
    metrics_add(COUNTER_BASE_BYTES, size);
    return 0;
}

static int on_change(void *context, const struct delta_change *change, struct error *err)
{
    struct delta_decoder *decoder = context;

    if (require_base(decoder, err) < 0 ||
        delta_base_claim(decoder->base, change->offset, change->size, err) < 0 ||
        fill_window(decoder, change->offset, change->size, err) < 0 ||
        delta_change_apply(change, decoder->window, err) < 0)
        return -1;
    metrics_add(COUNTER_BASE_BYTES, change->size - change->values.size);
    return emit(decoder, (struct bytes){decoder->window, change->size}, err);
}

static int open_base(struct delta_decoder *decoder, struct store *store, struct error *err)
{
    const struct upload_request *request = decoder->request;

    if (!(decoder->window = mem_resize(NULL, DELTA_WINDOW, 1, err)))
        return -1;
    return delta_base_open(store, request->base_run, request->base_reference, &decoder->base, err);
}

int delta_decoder_new(struct store *store, const struct upload_request *request,
                      delta_output *output, void *context, struct delta_decoder **out,
                      struct error *err)
{
    struct delta_decoder *decoder = mem_alloc(1, sizeof *decoder, err);
    struct delta_sink sink = {decoder, emit, on_file, on_copy, on_change};

    if (!decoder)
        return -1;
    *decoder = (struct delta_decoder){.request = request, .output = output, .context = context};
    if (delta_parser_new(&sink, &decoder->parser, err) < 0 ||
        wide_hasher_new(&decoder->hasher, err) < 0 ||
        (request->base_run && open_base(decoder, store, err) < 0)) {
        delta_decoder_free(decoder);
        return -1;
    }
    *out = decoder;
    return 0;
}

void delta_decoder_free(struct delta_decoder *decoder)
{
    if (!decoder)
        return;
    delta_base_close(decoder->base);
    mem_free(decoder->window);
    wide_hasher_free(decoder->hasher);
    delta_parser_free(decoder->parser);
    mem_free(decoder);
}

void delta_decoder_add_start(struct delta_decoder *decoder, struct bytes bytes)
{
    wide_hasher_add(decoder->hasher, bytes.data, bytes.size);
}

int delta_decoder_feed(struct delta_decoder *decoder, struct bytes input, struct error *err)
{
    return delta_parser_push(decoder->parser, input, err);
}

int delta_decoder_finish(struct delta_decoder *decoder, struct error *err)
{
    struct wide_checksum actual = wide_hasher_finish(decoder->hasher), stated;
    const char *path = decoder->request->path;
    char hex[2 * sizeof actual + 1];

    if (delta_parser_finish(decoder->parser, &stated, err) < 0)
        return -1;
    /* A commit may follow, whose retention must find no lease on the base. */
    delta_base_close(decoder->base);
    decoder->base = NULL;
    if (memcmp(&actual, &stated, sizeof actual) == 0)
        return 0;
    hex_encode(&actual, sizeof actual, hex);
    return error_set_code(err, CODE_DIGEST_MISMATCH,
                          "%.300s came out with the XXH128 %s, not the one that ends its delta; "
                          "send the whole file again from its first byte",
                          path ? path : "the body", hex);
}
