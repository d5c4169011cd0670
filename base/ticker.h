/* A thread that calls one function again and again, with a pause before each call. */
#ifndef BASE_TICKER_H
#define BASE_TICKER_H

#include <stdint.h>

#include "base/error.h"

struct ticker;

/* `context` must outlive *out. */
int ticker_start(int64_t pause_ms, void (*tick)(void *context), void *context, struct ticker **out,
                 struct error *err);
/* Cuts the pause short, waits for a call that is under way, and ends the thread. Accepts NULL. */
void ticker_stop(struct ticker *ticker);

#endif
