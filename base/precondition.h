/* If-Match and If-None-Match (RFC 9110, section 13.1). They are here so that the index can judge
 * them inside the transaction that writes. No I/O. */
#ifndef BASE_PRECONDITION_H
#define BASE_PRECONDITION_H

#include <stdbool.h>

#include "base/error.h"

/* Each is "*", a list of ETags, or NULL if it was not sent. A zeroed precondition always holds. */
struct precondition {
    const char *if_match, *if_none_match;
};

bool precondition_is_star(const char *list);
/* `etag` has no quotes, and NULL is in no list. */
bool precondition_lists(const char *list, const char *etag, bool weak_counts);

/* Fails with "precondition_failed" unless a write may go ahead. `etag` is that of what the write
 * would change, or NULL if that does not exist. `kind` and `name` are for the message. */
int precondition_check(struct precondition precondition, const char *etag, const char *kind,
                       const char *name, struct error *err);

#endif
