/* The delta parser, whole and byte by byte, with each change applied to a window of its size. */
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/limits.h"
#include "formats/delta/delta.h"
#include "tests/fuzz/fuzz.h"

static int on_literal(void *hasher, struct bytes bytes, struct error *err)
{
    (void)err;
    assert(bytes.size > 0);
    hasher_add(hasher, bytes.data, bytes.size);
    return 0;
}

static int on_file(void *hasher, const char *path, struct error *err)
{
    (void)err;
    assert(*path && strlen(path) <= LIMIT_PATH);
    hasher_add_text(hasher, path);
    return 0;
}

static int on_copy(void *hasher, uint64_t offset, uint64_t size, struct error *err)
{
    (void)err;
    assert(size > 0);
    hasher_add_u64(hasher, offset);
    hasher_add_u64(hasher, size);
    return 0;
}

static int on_change(void *hasher, const struct delta_change *change, struct error *err)
{
    uint8_t *window = calloc(change->size, 1);
    int rc;

    assert(window && change->size <= DELTA_WINDOW);
    rc = delta_change_apply(change, window, err);
    hasher_add(hasher, window, change->size);
    free(window);
    return rc;
}

/* A digest of the events and of the outcome. */
static struct digest parse(struct bytes input, size_t step)
{
    struct hasher hasher;
    struct delta_sink sink = {&hasher, on_literal, on_file, on_copy, on_change};
    struct wide_checksum checksum;
    struct delta_parser *parser;
    struct error err;
    int rc = 0;

    hasher_init(&hasher);
    fuzz_require(delta_parser_new(&sink, &parser, &err), &err);
    for (size_t at = 0; at < input.size && rc == 0; at += step) {
        struct bytes next = {input.data + at, min_u64(step, input.size - at)};

        rc = delta_parser_push(parser, next, &err);
    }
    if (fuzz_accepted(rc < 0 ? rc : delta_parser_finish(parser, &checksum, &err), &err))
        hasher_add(&hasher, &checksum, sizeof checksum);
    else
        hasher_add_text(&hasher, err.message);
    delta_parser_free(parser);
    return hasher_finish(&hasher);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes input = {data, size};
    struct digest whole = parse(input, size), bytewise = parse(input, 1);

    assert(digest_equal(&whole, &bytewise));
    return 0;
}
