#include "base/fault.h"

#include <stdatomic.h>

enum { DISARMED = -1 };

static atomic_int armed_kind = DISARMED;
static atomic_long remaining;
static atomic_bool is_lasting;

void fault_arm(enum fault_kind kind, unsigned long nth, bool lasting)
{
    remaining = (long)nth;
    is_lasting = lasting;
    armed_kind = (int)kind;
}

bool fault_disarm(void)
{
    return atomic_exchange(&armed_kind, DISARMED) != DISARMED && remaining <= 0;
}

bool fault_hit(enum fault_kind kind)
{
    if (armed_kind != (int)kind)
        return false;

    long left = atomic_fetch_sub(&remaining, 1) - 1;

    return left == 0 || (left < 0 && is_lasting);
}
