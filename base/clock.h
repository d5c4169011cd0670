/* Time. Stored times are milliseconds since the Unix epoch. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <pthread.h>
#include <stdbool.h>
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
/* Waits for the condition, with `lock` held. False if clock_steady_ms reached `deadline` first. */
bool clock_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t deadline);
/* Writes RFC 3339 in UTC and returns `text`. */
const char *clock_text(int64_t ms, char text[CLOCK_TEXT_SIZE]);

#endif
