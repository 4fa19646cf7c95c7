/* Puts a second seccomp filter together, rule by rule. The first rule that matches decides. The macros add to a local
 * variable named `program`. */
#ifndef CORDON_GUEST_FILTER_PROGRAM_H
#define CORDON_GUEST_FILTER_PROGRAM_H

#include "guest/kernel.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdint.h>

#define ALLOW SECCOMP_RET_ALLOW
#define ASK SECCOMP_RET_USER_NOTIF
#define FAIL(cause) (SECCOMP_RET_ERRNO | (cause))

/* Both architectures keep the low half of an argument first, and the kernel reads only that half of an int. */
#define MASKED(position, mask, value)                                                                                  \
    {                                                                                                                  \
        offsetof(struct seccomp_data, args[position]), mask, (uint32_t)(value)                                         \
    }
#define IS(position, value) MASKED(position, UINT32_MAX, value)
#define HIGH_IS_ZERO(position)                                                                                         \
    {                                                                                                                  \
        offsetof(struct seccomp_data, args[position]) + 4, UINT32_MAX, 0                                               \
    }
#define TESTS(...) ((const Test[MOST_TESTS]){__VA_ARGS__})
#define RULE(action, name, ...) program_add(program, action, SYS_##name, TESTS(__VA_ARGS__))
#define EACH(action, ...) program_add_each(program, action, (const int[]){__VA_ARGS__, -1})

enum { MOST_TESTS = 3, MOST_STEPS = 1024 };
/* The part of socket()'s second argument that is no flag. */
enum { SOCKET_TYPE = 0xf };

typedef struct Test {
    uint32_t offset, mask, value;
} Test;

typedef struct Program {
    struct sock_filter steps[MOST_STEPS];
    size_t count;
} Program;

void program_begin(Program *program);
void program_add(Program *program, uint32_t action, int number, const Test *tests);
/* The numbers end with -1. */
void program_add_each(Program *program, uint32_t action, const int *numbers);
/* Allows all else, and puts the filter in force. Returns the descriptor on which the broker hears of calls, or -1. */
int program_load(Program *program);

#endif
