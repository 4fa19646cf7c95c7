/* A system call that leaves errno alone, for a process that runs beside a thread and shares that thread's errno. */
#ifndef CORDON_LINUX_BARE_CALL_H
#define CORDON_LINUX_BARE_CALL_H

#include <sys/syscall.h>

/* Failure is minus the errno. Further arguments are zero. */
#define BARE(name, a, b, c) bare_call(SYS_##name, (long)(a), (long)(b), (long)(c))

__attribute__((always_inline)) static inline long bare_call(long number, long a, long b, long c)
{
#if defined(__x86_64__)
    register long d __asm__("r10") = 0, e __asm__("r8") = 0;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(d), "r"(e) : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = 0, x4 __asm__("x4") = 0;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4) : "memory");
    return x0;
#else
#error "The Linux backends are for x86-64 and arm64"
#endif
}

#endif
