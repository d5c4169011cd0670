/* Checks that the parsers' tests share. Each fails the running cmocka test. */
#ifndef TESTS_UNIT_FORMATS_EXPECT_H
#define TESTS_UNIT_FORMATS_EXPECT_H

#include "tests/unit/check.h"
#include "tests/unit/formats/transcript.h"

#define NO_KEY ((struct bytes){0})

/* Parses the input whole, cut in two at every byte, and in pushes of many sizes. All must succeed
 * with the same events. FILE_TYPE_TAR selects the tar parser. The caller releases the result. */
struct transcript expect_parsed(enum file_type content, struct bytes key, struct bytes input);
/* Whole and byte by byte, the input must be refused with that kind and those words. */
void expect_refused(enum file_type content, struct bytes key, struct bytes input,
                    enum error_kind kind, const char *words);
/* Fails each allocation of a parse in turn. */
void expect_clean_without_memory(enum file_type content, struct bytes key, struct bytes input);
void expect_logged(const struct transcript *transcript, const char *words);

void put(struct buffer *out, struct bytes bytes);
void put_random(struct buffer *out, uint64_t *seed, size_t size);

#endif
