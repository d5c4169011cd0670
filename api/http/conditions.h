/* Range and the conditional headers of a download (RFC 9110, sections 13 and 14). No I/O.
 * Downloads have no Last-Modified, so the headers that carry dates never match. */
#ifndef API_HTTP_CONDITIONS_H
#define API_HTTP_CONDITIONS_H

#include <stdbool.h>
#include <stdint.h>

/* Each is NULL if it was not sent. */
struct conditions {
    const char *range, *if_range, *if_match, *if_none_match;
};

enum outcome {
    OUTCOME_WHOLE,
    OUTCOME_PART,
    OUTCOME_NOT_MODIFIED,
    OUTCOME_PRECONDITION_FAILED,
    OUTCOME_UNSATISFIABLE,
    /* The request resumes a download, with no ETag to show that the bytes are still the same. */
    OUTCOME_UNPINNED,
};

struct verdict {
    enum outcome outcome;
    uint64_t start, length; /* The whole, unless the outcome is OUTCOME_PART. */
};

/* Whether they ask for the rest of a file, as "bytes=N-" from past its start, with no ETag to show
 * that the client's own part is of the same bytes. `curl -C -` and `wget -c` do that. */
bool conditions_resume_blindly(const struct conditions *conditions);

/* `etag` has no quotes; bytes with none (NULL) have no ranges. Several ranges get the whole. */
struct verdict conditions_judge(const struct conditions *conditions, const char *etag,
                                uint64_t size, bool moving);

#endif
