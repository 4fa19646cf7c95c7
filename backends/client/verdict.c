/* Names the limits that a command ran into. */
#include "base/text.h"
#include "client/client.h"

#include <inttypes.h>
#include <signal.h>

enum { STATUS_KILLED = 128 + SIGKILL };

static bool has_succeeded(const SandboxResult *result)
{
    return result->outcome == CORDON_EXITED && result->exit_code == 0;
}

static bool was_killed(const SandboxResult *result)
{
    if (result->outcome == CORDON_SIGNALED)
        return result->signal == SIGKILL;
    return result->outcome == CORDON_EXITED && result->exit_code == STATUS_KILLED;
}

/* The kernel's counter is for the whole sandbox. Beside other commands, only a command's own end shows that the
 * victim was one of its processes. */
static bool ended_by_memory(const SandboxResult *result, bool alone)
{
    bool ended_by_guest = result->outcome > CORDON_SIGNALED;
    if (has_succeeded(result) || ended_by_guest)
        return false;
    /* With no outcome, the guest itself was the victim. */
    return alone || !result->outcome || was_killed(result);
}

static void review_kill(const SandboxSpec *spec, bool alone, SandboxResult *result)
{
    char size[24];
    text_size(size, spec->memory);
    if (ended_by_memory(result, alone))
        result->outcome = CORDON_OUT_OF_MEMORY;
    else if (alone)
        cordon_result_deny(result, "limit", "memory", "a process was killed at %s; raise --memory", size);
    else
        cordon_result_deny(result, "limit", "memory",
                           "a process of this command or of one beside it was killed at %s; raise --memory", size);
}

/* Whoever only wrote a file would not look for the cause in the program's memory. */
static void review_files_in_memory(const SandboxSpec *spec, uint64_t stored, SandboxResult *result)
{
    char size[24];
    if (result->outcome != CORDON_OUT_OF_MEMORY || stored < spec->memory / 2)
        return;
    cordon_result_deny(result, "limit", "memory",
                       "out of memory at %s, most of it taken by files in the private directories; raise --memory, "
                       "or write them to a --workspace",
                       text_size(size, spec->memory));
}

void client_name_limits(const Findings *findings, const SandboxSpec *spec, SandboxResult *result)
{
    if (findings->hit_pids)
        cordon_result_deny(result, "limit", "pids", "no more than %" PRIu64 " processes and threads; raise --pids",
                           spec->pids);
    if (findings->hit_memory)
        review_kill(spec, findings->alone, result);
    review_files_in_memory(spec, findings->stored, result);
    /* The guest reports a full disk to a command that fails. This is for one that filled it and went on. */
    if (findings->filled_disk)
        cordon_result_deny(result, "limit", "disk", "the private directories are full; raise --disk");
}
