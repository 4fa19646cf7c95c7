/* Turns rules into the steps of a seccomp filter. */
#include "guest/filter-program.h"

#include <errno.h>

enum { STEPS_PER_TEST = 3, WAIT_KILLABLE = 32 };

static void emit(Program *program, uint16_t code, uint32_t operand, size_t skip_unless)
{
    if (program->count < MOST_STEPS)
        program->steps[program->count] = (struct sock_filter){code, 0, (uint8_t)skip_unless, operand};
    program->count++;
}

static void load_number(Program *program)
{
    emit(program, BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr), 0);
}

void program_begin(Program *program)
{
    load_number(program);
}

void program_add(Program *program, uint32_t action, int number, const Test *tests)
{
    size_t count = 0;
    while (count < MOST_TESTS && tests[count].mask)
        count++;
    /* Another call skips the tests, the verdict, and the step that loads the number again after a test. */
    size_t rule_size = STEPS_PER_TEST * count + 1;
    if (count)
        rule_size++;
    emit(program, BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)number, rule_size);
    for (size_t i = 0; i < count; i++) {
        emit(program, BPF_LD | BPF_W | BPF_ABS, tests[i].offset, 0);
        emit(program, BPF_ALU | BPF_AND | BPF_K, tests[i].mask, 0);
        emit(program, BPF_JMP | BPF_JEQ | BPF_K, tests[i].value, STEPS_PER_TEST * (count - i - 1) + 1);
    }
    emit(program, BPF_RET | BPF_K, action, 0);
    if (count)
        load_number(program);
}

void program_add_each(Program *program, uint32_t action, const int *numbers)
{
    for (; *numbers >= 0; numbers++)
        program_add(program, action, *numbers, TESTS({0}));
}

static int load_with(Program *program, unsigned flags)
{
    return KERNEL(seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER | flags,
                  &(struct sock_fprog){(unsigned short)program->count, program->steps});
}

int program_load(Program *program)
{
    emit(program, BPF_RET | BPF_K, ALLOW, 0);
    if (program->count > MOST_STEPS) {
        errno = E2BIG;
        return -1;
    }
    /* Since Linux 5.19: no signal interrupts a call that the broker has begun on. */
    int listener = load_with(program, WAIT_KILLABLE);
    if (listener < 0 && errno == EINVAL)
        return load_with(program, 0);
    return listener;
}
