/* The tokens file: one "TOKEN SCOPE [RUN-GLOB]" per line.
 *
 * 1. Only digests of tokens are kept, and every one is compared in constant time.
 * 2. No message quotes the file, since any word of a faulty line may be a token.
 * 3. A changed file takes effect with the next request. Only its sound lines count, and a file that
 *    stays absent, empty or unreadable for a second has none. Requests wait during that second.
 *
 * Threads may share the handle. */
#ifndef API_ACCESS_TOKENS_H
#define API_ACCESS_TOKENS_H

#include <stdbool.h>

#include "api/http/route.h"
#include "base/arena.h"
#include "base/buffer.h"

struct tokens;

/* What a request may do. */
struct grant {
    enum token_scope scope;
    const char *run_glob; /* Over stored run names; NULL for every run. */
    unsigned line;        /* Of the token in the file; 0 if no token was needed. */
};

/* A faulty line is an error here. The caller ends *out with tokens_close, which accepts NULL. */
int tokens_open(const char *path, struct tokens **out, struct error *err);
void tokens_close(struct tokens *tokens);

/* ERROR_UNAUTHORIZED if the file has no such token. The grant's glob is copied into `arena`. */
int tokens_find(struct tokens *tokens, struct bytes token, struct arena *arena, struct grant *out,
                struct error *err);

/* Each fails with ERROR_FORBIDDEN. `action` completes "... needs the admin scope". */
int grant_require_scope(const struct grant *grant, enum token_scope scope, const char *action,
                        struct error *err);
int grant_require_run(const struct grant *grant, const char *run, struct error *err);

#endif
