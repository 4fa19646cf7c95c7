/* See timer.h. */
#include "base/timer.h"
#include "base/io.h"

#include <sys/param.h>

/* Nothing tells a waiting thread of a resume, so it looks now and then. */
enum { PAUSED_CHECK_US = 100000 };

static int64_t read_clock(const PauseClock *clock)
{
    int64_t state = clock ? clock->state : 0;
    if (state < 0)
        return -state;
    return clock_us() - state;
}

void pause_clock_set(PauseClock *clock, bool paused)
{
    int64_t own_time = read_clock(clock);
    if (paused)
        clock->state = -own_time;
    else if (clock->state < 0)
        clock->state = clock_us() - own_time;
}

Timer timer_start(const PauseClock *clock, int64_t milliseconds)
{
    if (milliseconds <= 0)
        return (Timer){clock, NEVER};
    return (Timer){clock, read_clock(clock) + milliseconds * 1000};
}

bool timer_is_due(Timer timer)
{
    return timer.due != NEVER && read_clock(timer.clock) >= timer.due;
}

int64_t timer_next_check(Timer timer)
{
    if (timer.due == NEVER)
        return NEVER;
    int64_t left = timer.due - read_clock(timer.clock);
    if (timer.clock && timer.clock->state < 0)
        left = MAX(left, PAUSED_CHECK_US);
    return clock_us() + left;
}
