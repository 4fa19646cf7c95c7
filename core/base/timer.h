/* Timeouts that stand still while a sandbox is paused. */
#ifndef CORDON_BASE_TIMER_H
#define CORDON_BASE_TIMER_H

#include <stdbool.h>
#include <stdint.h>

/* Start from {0}. One thread at a time may set it, and any may read it. */
typedef struct PauseClock {
    /* While it runs, how far it is behind clock_us(). While it is paused, its own time, negated. */
    _Atomic int64_t state;
} PauseClock;

void pause_clock_set(PauseClock *clock, bool paused);

typedef struct Timer {
    const PauseClock *clock; /* NULL if no pause stops it */
    int64_t due;             /* by that clock; or NEVER */
} Timer;

/* With 0 milliseconds, it is never due. */
Timer timer_start(const PauseClock *clock, int64_t milliseconds);
bool timer_is_due(Timer timer);
/* When to ask again, by clock_us(). */
int64_t timer_next_check(Timer timer);

#endif
