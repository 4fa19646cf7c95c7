/* Gives up system calls, capabilities and limits.
 * The filter goes on once, for the guest itself, so that a command costs no more than its spawn. */
#include "guest/guest.h"
#include "guest/kernel.h"

#include <cordon/spec.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>

#include "backends/guest/filter.inc"

static int lower_limit(int resource, uint64_t most)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) < 0)
        return -1;
    limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, most);
    return setrlimit(resource, &limit);
}

int confine_capabilities(uint32_t kept)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {{.effective = kept, .permitted = kept}};
    return KERNEL(capset, &header, sets);
}

int confine_keep_capabilities(uint32_t wanted)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {{0}};
    if (KERNEL(capget, &header, sets) < 0)
        return -1;
    return confine_capabilities(sets[0].permitted & wanted);
}

static int become_account(uid_t id)
{
    /* Opening /dev/stderr again takes its owner's rights. The input may be /dev/null, which stays the host's. */
    for (int fd = 0; fd < 3; fd++)
        if (fchown(fd, id, id) < 0 && fd != STDIN_FILENO)
            return -1;
    if (KERNEL(setresgid, id, id, id) < 0)
        return -1;
    return KERNEL(setresuid, id, id, id);
}

int confine_account(const GuestCommand *request)
{
    gid_t groups[64];
    size_t count = 0;
    for (unsigned i = 0; i < COUNT(groups); i++)
        if (request->groups & CORDON_BIT(i))
            groups[count++] = CORDON_FIRST_ACCOUNT + i;
    uid_t id = (uid_t)request->account;
    if (KERNEL(setgroups, count, groups) < 0)
        return -1;
    if (id && become_account(id) < 0)
        return -1;
    return confine_capabilities(0);
}

void confine_privileges(const GuestSetup *setup)
{
    /* Landlock forbids mounting, so it comes after the root. */
    if (!setup->landlock && !(setup->flags & GUEST_NESTS) && landlock_close_sockets(setup) < 0)
        guest_fail("close the host's sockets");
    /* Counted in the sandbox's own user namespace, where the guest's threads come on top. */
    bool counts_processes = setup->pids && !(setup->flags & GUEST_IN_MACHINE);
    if (counts_processes && lower_limit(RLIMIT_NPROC, setup->pids + setup_guest_threads(setup)) < 0)
        guest_fail("set the limits");
    /* A core file would land in the workspace, or with a helper on the host. */
    if (lower_limit(RLIMIT_CORE, 0) < 0)
        guest_fail("set the limits");
    uint32_t kept = 0;
    if (setup->accounts)
        kept = 1 << CAP_SETUID | 1 << CAP_SETGID | 1 << CAP_CHOWN | 1 << CAP_KILL | 1 << CAP_SYS_RESOURCE;
    if (setup->flags & GUEST_CHROOTS)
        kept = 1 << CAP_SYS_CHROOT;
    if (confine_capabilities(kept) < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        guest_fail("drop privileges");
}

static int load_filter(const struct sock_filter *steps, unsigned short count, unsigned flags)
{
    struct sock_fprog program = {count, (struct sock_filter *)steps};
    return KERNEL(seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

/* Calls whose arguments from `first` on are ids. */
typedef struct IdCalls {
    uint8_t first, id_count, call_count;
    uint32_t calls[3];
} IdCalls;

enum { STEPS_FOR_AN_ID = 4, GATE_STEPS = 4 };

/* The numbers of all those calls but fchownat lie in this range. */
#ifdef SYS_chown
enum { LOWEST_ID_CALL = SYS_chown, HIGHEST_ID_CALL = SYS_setresgid };
#else
enum { LOWEST_ID_CALL = SYS_fchown, HIGHEST_ID_CALL = SYS_setresgid };
#endif

/* Lets most calls skip the `count` steps that follow. As it loads a program, the kernel runs it for every number. */
static void write_gate(struct sock_filter *steps, uint8_t count)
{
    const struct sock_filter gate[GATE_STEPS] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fchownat, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, HIGHEST_ID_CALL, count + 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, LOWEST_ID_CALL, 0, count),
    };
    memcpy(steps, gate, sizeof gate);
}

/* The kernel calls an id that is not mapped invalid. On the host, programs meet EPERM there, and know to go on.
 * Any other call passes through these steps to what follows them. Returns where that is. */
static struct sock_filter *write_id_check(struct sock_filter *step, const IdCalls *group, uint32_t own_id)
{
    *step++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr));
    for (uint8_t left = group->call_count; left-- > 0;) {
        uint8_t otherwise = 0;
        if (!left)
            otherwise = group->id_count * STEPS_FOR_AN_ID;
        *step++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, group->calls[left], left, otherwise);
    }
    for (uint32_t i = group->first; i < group->first + group->id_count; i++) {
        uint32_t argument = offsetof(struct seccomp_data, args) + i * sizeof(uint64_t);
        *step++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, argument);
        *step++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, own_id, 2, 0);
        *step++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, UINT32_MAX, 1, 0);
        *step++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM);
    }
    return step;
}

/* The id is known only now. Putting its checks before the program is quicker than loading a second one. */
static int load_for(const GuestSetup *setup, const struct sock_filter *program, unsigned short count, unsigned flags)
{
    static const IdCalls groups[] = {
#ifdef SYS_chown
        {.first = 1, .id_count = 2, .call_count = 3, .calls = {SYS_fchown, SYS_chown, SYS_lchown}},
#else
        {.first = 1, .id_count = 2, .call_count = 1, .calls = {SYS_fchown}},
#endif
        {.first = 2, .id_count = 2, .call_count = 1, .calls = {SYS_fchownat}},
        {.first = 0, .id_count = 1, .call_count = 2, .calls = {SYS_setuid, SYS_setgid}},
        {.first = 0, .id_count = 2, .call_count = 2, .calls = {SYS_setreuid, SYS_setregid}},
        {.first = 0, .id_count = 3, .call_count = 2, .calls = {SYS_setresuid, SYS_setresgid}},
    };
    if (!(setup->flags & GUEST_ONE_ID))
        return load_filter(program, count, flags);
    static struct sock_filter steps[BPF_MAXINSNS];
    struct sock_filter *next = steps + GATE_STEPS;
    for (size_t i = 0; i < COUNT(groups); i++)
        next = write_id_check(next, &groups[i], (uint32_t)setup->uid);
    write_gate(steps, (uint8_t)(next - steps - GATE_STEPS));
    memcpy(next, program, count * sizeof *program);
    return load_filter(steps, (unsigned short)(next - steps + count), flags);
}

/* The broker starts first, to stay outside the filter. */
static int load_with_broker(const GuestSetup *setup)
{
    if (broker_start(setup) < 0)
        guest_fail("start a thread");
    int listener;
    if (setup->flags & GUEST_NESTS)
        listener = load_filter(filter_only_strip, COUNT(filter_only_strip), SECCOMP_FILTER_FLAG_NEW_LISTENER);
    else
        listener = load_for(setup, filter_strip_set_id, COUNT(filter_strip_set_id), SECCOMP_FILTER_FLAG_NEW_LISTENER);
    if (listener < 0)
        return -1;
    broker_listen(listener);
    return 0;
}

static int load_main_filter(const GuestSetup *setup)
{
    /* A process can have only one listener. Beneath another program's, set-id bits are refused instead. */
    if (setup_strips_set_id(setup) && load_with_broker(setup) == 0)
        return 0;
    if ((setup->flags & GUEST_NESTS) && (setup->flags & GUEST_DENY_SET_ID))
        return load_filter(filter_only_set_id, COUNT(filter_only_set_id), 0);
    if (setup->flags & GUEST_NESTS)
        return 0;
    if (setup->flags & GUEST_DENY_SET_ID)
        return load_for(setup, filter_no_set_id, COUNT(filter_no_set_id), 0);
    return load_for(setup, filter_plain, COUNT(filter_plain), 0);
}

/* Linux drops the signals that a PID 1 has not asked for. gVisor delivers them, so here they succeed and do nothing. */
static int drop_signals_to_guest(void)
{
    const struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_kill, 4, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_tkill, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_tgkill, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigqueueinfo, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_tgsigqueueinfo, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 1, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)bridge_thread(), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return load_filter(steps, COUNT(steps), 0);
}

void confine_calls(const GuestSetup *setup)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        guest_fail("set no_new_privs");
    if (load_main_filter(setup) < 0)
        guest_forbidden("load the seccomp filter");
    if (bridge_is_open() && drop_signals_to_guest() < 0)
        guest_forbidden("load the seccomp filter");
    if ((setup->flags & GUEST_AS_ROOT) && load_filter(filter_any_owner, COUNT(filter_any_owner), 0) < 0)
        guest_forbidden("load the seccomp filter");
    if (setup->flags & GUEST_LOOPBACK)
        closed_network_begin(setup);
}
