/* Fault points: tests make the n-th allocation or I/O call of the process fail.
 * While nothing is armed, a point costs one atomic load. */
#ifndef BASE_FAULT_H
#define BASE_FAULT_H

#include <stdbool.h>

enum fault_kind { FAULT_ALLOC, FAULT_IO };

/* Fails the nth point of that kind, counting from 1, and every later one too if `lasting`. */
void fault_arm(enum fault_kind kind, unsigned long nth, bool lasting);
/* Returns whether any point failed since fault_arm. */
bool fault_disarm(void);
/* Called before each fallible step; true means that the step must fail. */
bool fault_hit(enum fault_kind kind);

#endif
