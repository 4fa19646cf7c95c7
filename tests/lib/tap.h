/* TAP for tests in C, and the seeded numbers of property tests. */
#ifndef CORDON_TESTS_TAP_H
#define CORDON_TESTS_TAP_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

static int tap_count, tap_failures;
static _Atomic bool tap_failed; /* threads may share a test */

/* Fails the current test, and goes on. */
#define EXPECT(condition) tap_expect(condition, #condition, __FILE__, __LINE__)
#define RUN(test) tap_run(test, #test)

static inline bool tap_expect(bool holds, const char *text, const char *file, int line)
{
    if (!holds && !tap_failed)
        printf("# %s:%d: expected %s\n", file, line, text);
    tap_failed |= !holds;
    return holds;
}

static inline void tap_run(void (*test)(void), const char *name)
{
    tap_failed = false;
    test();
    tap_failures += tap_failed;
    printf("%sok %d - %s\n", tap_failed ? "not " : "", ++tap_count, name);
    fflush(stdout);
}

/* The exit status. */
static inline int tap_done(void)
{
    printf("1..%d\n", tap_count);
    return tap_failures != 0;
}

/* From 0 up to `bound`, and the same run of numbers every time. */
static inline uint32_t tap_random(uint32_t bound)
{
    static uint64_t state = 20270101;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(state >> 33) % bound;
}

#endif
