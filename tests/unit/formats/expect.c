#include "tests/unit/formats/expect.h"

#include "base/fault.h"

static int parse(struct transcript *out, enum file_type content, struct bytes key,
                 struct bytes input, struct cutting cutting, struct error *err)
{
    if (content == FILE_TYPE_TAR)
        return transcript_untar(out, input, cutting, err);
    return transcript_parse(out, content, key, input, cutting, err);
}

static void expect_same(const struct transcript *whole, enum file_type content, struct bytes key,
                        struct bytes input, struct cutting cutting)
{
    struct transcript cut = {0};
    struct error err;

    assert_ok(parse(&cut, content, key, input, cutting, &err));
    if (!transcript_equal(whole, &cut))
        check_fail("pushes of %zu, then %zu, gave other events", cutting.first, cutting.step);
    transcript_release(&cut);
}

struct transcript expect_parsed(enum file_type content, struct bytes key, struct bytes input)
{
    struct transcript whole = {0};
    struct error err;

    assert_ok(parse(&whole, content, key, input, WHOLE, &err));
    for (size_t first = 1; first < input.size; first++)
        expect_same(&whole, content, key, input, (struct cutting){.first = first});
    for (size_t step = 1; step < input.size; step += 1 + step / 2) {
        expect_same(&whole, content, key, input, (struct cutting){.step = step});
        expect_same(&whole, content, key, input, (struct cutting){.step = step, .seed = step});
    }
    return whole;
}

void expect_refused(enum file_type content, struct bytes key, struct bytes input,
                    enum error_kind kind, const char *words)
{
    for (size_t step = 0; step < 2; step++) {
        struct transcript parsed = {0};
        struct error err = {0};
        int rc = parse(&parsed, content, key, input, (struct cutting){.step = step}, &err);

        transcript_release(&parsed);
        if (rc == 0 || err.kind != kind || !strstr(err.message, words))
            check_fail("expected \"%s\", got %s", words, rc == 0 ? "success" : err.message);
    }
}

void expect_clean_without_memory(enum file_type content, struct bytes key, struct bytes input)
{
    bool faulted = true;

    for (unsigned long nth = 1; faulted; nth++) {
        struct transcript parsed = {0};
        struct error err = {0};
        int rc;

        fault_arm(FAULT_ALLOC, nth, false);
        rc = parse(&parsed, content, key, input, WHOLE, &err);
        faulted = fault_disarm();
        transcript_release(&parsed);
        assert_true(faulted || nth > 1);
        assert_int_equal(rc, faulted ? -1 : 0);
        assert_int_equal(err.kind, faulted ? ERROR_NO_MEMORY : ERROR_NONE);
    }
}

void expect_logged(const struct transcript *transcript, const char *words)
{
    if (!strstr(buffer_text(&transcript->log), words))
        check_fail("expected \"%s\" in:\n%s", words, buffer_text(&transcript->log));
}

void put(struct buffer *out, struct bytes bytes)
{
    struct error err;

    assert_ok(buffer_append(out, bytes.data, bytes.size, &err));
}

void put_random(struct buffer *out, uint64_t *seed, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        uint8_t byte = (uint8_t)check_random(seed);

        put(out, (struct bytes){&byte, 1});
    }
}
