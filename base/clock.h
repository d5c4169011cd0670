/* Time. Stored times are milliseconds since the Unix epoch. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

enum { CLOCK_TEXT_SIZE = 32 };

int64_t clock_now_ms(void);
/* For measuring spans; it never jumps. */
int64_t clock_steady_us(void);
int64_t clock_steady_ms(void);
/* Moves both clocks, so that tests of expiry and retention need not wait. */
void clock_shift_ms(int64_t delta);
/* Moves clock_now_ms alone, for tests of a machine whose time is set. */
void clock_step_ms(int64_t delta);
void clock_sleep_ms(int64_t span);
/* The moment `span` from now, as pthread_cond_timedwait takes it. */
struct timespec clock_deadline(int64_t span_ms);
/* Writes RFC 3339 in UTC and returns `text`. */
const char *clock_text(int64_t ms, char text[CLOCK_TEXT_SIZE]);

#endif
