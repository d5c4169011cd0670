#include "base/clock.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>

static _Atomic int64_t shift_ms, step_ms;

static int64_t read_us(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static struct timespec timespec_of(int64_t us)
{
    return (struct timespec){.tv_sec = us / 1000000, .tv_nsec = us % 1000000 * 1000};
}

int64_t clock_now_ms(void)
{
    return read_us(CLOCK_REALTIME) / 1000 + shift_ms + step_ms;
}

int64_t clock_steady_us(void)
{
    return read_us(CLOCK_MONOTONIC) + shift_ms * 1000;
}

int64_t clock_steady_ms(void)
{
    return clock_steady_us() / 1000;
}

void clock_step_ms(int64_t delta)
{
    step_ms += delta;
}

void clock_shift_ms(int64_t delta)
{
    shift_ms += delta;
}

void clock_sleep_ms(int64_t span)
{
    struct timespec left = timespec_of(span * 1000);

    while (nanosleep(&left, &left) < 0 && errno == EINTR)
        continue;
}

bool clock_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t deadline)
{
    struct timespec moment = timespec_of((deadline - shift_ms) * 1000);

    return pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &moment) == 0;
}

const char *clock_text(int64_t ms, char text[CLOCK_TEXT_SIZE])
{
    time_t seconds = ms / 1000;
    struct tm parts = {0};
    size_t used;

    gmtime_r(&seconds, &parts);
    used = strftime(text, CLOCK_TEXT_SIZE, "%Y-%m-%dT%H:%M:%S", &parts);
    snprintf(text + used, CLOCK_TEXT_SIZE - used, ".%03dZ", (int)(ms % 1000));
    return text;
}
