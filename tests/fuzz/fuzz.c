#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void fuzz_require(int rc, const struct error *err)
{
    if (rc < 0) {
        fprintf(stderr, "unexpected %s: %s\n", error_code_text(err->code), err->message);
        abort();
    }
}

bool fuzz_accepted(int rc, const struct error *err)
{
    if (rc < 0 && (err->kind == ERROR_NONE || err->kind == ERROR_NO_MEMORY ||
                   err->kind == ERROR_IO || !err->message[0]))
        fuzz_require(rc, err);
    return rc == 0;
}

static int parse(struct transcript *out, enum file_type content, struct bytes key,
                 struct bytes input, struct cutting cutting, struct error *err)
{
    if (content == FILE_TYPE_TAR)
        return transcript_untar(out, input, cutting, err);
    return transcript_parse(out, content, key, input, cutting, err);
}

bool fuzz_parse(struct transcript *out, enum file_type content, struct bytes key,
                struct bytes input)
{
    struct cutting cutting = {.step = 1 + input.size / 16, .seed = 1 + input.size};
    struct error err = {0}, cut_err = {0};
    struct transcript cut = {0};
    bool accepted = fuzz_accepted(parse(out, content, key, input, WHOLE, &err), &err);
    bool cut_accepted = parse(&cut, content, key, input, cutting, &cut_err) == 0;
    enum file_type sniffed = sniff(input);

    assert(sniffed < FILE_TYPE_COUNT && file_type_name(sniffed));
    assert(accepted == cut_accepted);
    assert(accepted ? transcript_equal(out, &cut) : strcmp(err.message, cut_err.message) == 0);
    transcript_release(&cut);
    return accepted;
}
