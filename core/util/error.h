#ifndef CORDON_UTIL_ERROR_H
#define CORDON_UTIL_ERROR_H

#include <cordon/error.h>

static inline int fail_memory(SandboxError *error)
{
    cordon_fail(error, CORDON_E_MEMORY, 0, "out of memory");
    return -1;
}

#endif
