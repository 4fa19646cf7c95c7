/* Runs at build time, and prints the seccomp programs as C, for both architectures: compiling one costs a run 2 ms.
 *
 * The kernel compiles a program that it loads, and then runs it once for every call number. So the allowlist is a short
 * binary search of ranges, on numbers that libseccomp resolves, and libseccomp's own program follows with the
 * arguments. */
#include "guest/filter-rules.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
/* The kernel ignores the upper half of these arguments, so a rule must too. */
#define IS(position, value) SCMP_CMP(position, SCMP_CMP_MASKED_EQ, UINT32_MAX, value)
#define HAS(position, bits) SCMP_CMP(position, SCMP_CMP_MASKED_EQ, bits, bits)
#define RULE(filter, action, name, ...)                                                                                \
    add_rule(filter, action, name, (struct scmp_arg_cmp[]){__VA_ARGS__}, COUNT(((struct scmp_arg_cmp[]){__VA_ARGS__})))
#define DENY(filter, cause, name, ...) RULE(filter, SCMP_ACT_ERRNO(cause), name, __VA_ARGS__)

/* What becomes of a mode that has a set-id bit. */
typedef enum SetId { SET_ID_ALLOWED, SET_ID_DENIED, SET_ID_STRIPPED } SetId;

enum { CALLS = 1024, MOST_RANGES = 250, IDLE_TEST_STEPS = 3, GUEST_PID = 1, LINUX_O_TMPFILE_BIT = 020000000 };
enum { API_WITH_LISTENERS = 5 };

static void check(bool fine, const char *what)
{
    if (!fine) {
        fprintf(stderr, "filter-make: cannot %s\n", what);
        exit(1);
    }
}

static void add_rule(scmp_filter_ctx filter, uint32_t action, const char *name, const struct scmp_arg_cmp *tests,
                     size_t count)
{
    int number = seccomp_syscall_resolve_name(name);
    /* A call that this libseccomp does not know is not on the allowlist either. */
    if (number != __NR_SCMP_ERROR)
        check(seccomp_rule_add_array(filter, action, number, count, tests) == 0, name);
}

static void deny_sockets(scmp_filter_ctx filter)
{
    /* What is left: AF_UNIX, AF_INET, AF_INET6, and of AF_NETLINK the routes, by which programs list addresses. */
    DENY(filter, EAFNOSUPPORT, "socket", SCMP_CMP(0, SCMP_CMP_GT, AF_NETLINK));
    for (scmp_datum_t family = AF_INET + 1; family < AF_NETLINK; family++)
        if (family != AF_INET6)
            DENY(filter, EAFNOSUPPORT, "socket", SCMP_CMP(0, SCMP_CMP_EQ, family));
    DENY(filter, EPROTONOSUPPORT, "socket", SCMP_CMP(0, SCMP_CMP_EQ, AF_NETLINK),
         SCMP_CMP(2, SCMP_CMP_NE, NETLINK_ROUTE));
    DENY(filter, EAFNOSUPPORT, "socketpair", SCMP_CMP(0, SCMP_CMP_GT, AF_INET));
}

/* The guest keeps the deadlines, and shares the commands' uid. */
static void protect_guest(scmp_filter_ctx filter)
{
    static const char *const by_pid[] = {"prlimit64", "sched_setaffinity", "sched_setattr", "sched_setparam",
                                         "sched_setscheduler"};
    for (size_t i = 0; i < COUNT(by_pid); i++)
        DENY(filter, EPERM, by_pid[i], IS(0, GUEST_PID));
    DENY(filter, EPERM, "setpriority", IS(1, GUEST_PID));
    DENY(filter, EPERM, "setpriority", IS(0, PRIO_USER));
    DENY(filter, EPERM, "ioprio_set", IS(1, GUEST_PID));
    DENY(filter, EPERM, "ioprio_set", IS(0, PRIO_USER + 1));
}

/* The broker strips the bits from a change of mode. A new file that has them is always refused. */
static void restrict_set_id(scmp_filter_ctx filter, SetId set_id)
{
    static const struct {
        const char *name;
        unsigned mode, flags; /* positions; flags is 0 if the call always uses its mode */
    } calls[] = {{"chmod", 1, 0}, {"fchmod", 1, 0},  {"fchmodat", 2, 0}, {"fchmodat2", 2, 0}, {"creat", 1, 0},
                 {"mknod", 1, 0}, {"mknodat", 2, 0}, {"open", 2, 1},     {"openat", 3, 2}};
    for (size_t i = 0; i < COUNT(calls); i++) {
        uint32_t action = SCMP_ACT_ERRNO(EPERM);
        if (set_id == SET_ID_STRIPPED && strstr(calls[i].name, "chmod"))
            action = SCMP_ACT_NOTIFY;
        for (scmp_datum_t bit = S_ISGID; bit <= S_ISUID; bit <<= 1) {
            if (!calls[i].flags) {
                RULE(filter, action, calls[i].name, HAS(calls[i].mode, bit));
                continue;
            }
            DENY(filter, EPERM, calls[i].name, HAS(calls[i].flags, O_CREAT), HAS(calls[i].mode, bit));
            DENY(filter, EPERM, calls[i].name, HAS(calls[i].flags, LINUX_O_TMPFILE_BIT), HAS(calls[i].mode, bit));
        }
    }
}

static void print_instruction(struct sock_filter step)
{
    printf("    {0x%02x, %u, %u, 0x%x},\n", step.code, step.jt, step.jf, step.k);
}

typedef struct Ranges {
    unsigned edges[CALLS], count; /* ranges are allowed and refused in turn, and number 0 is allowed */
    unsigned printed;
} Ranges;

/* How far it is to the test of these edges; with none left, to the refusal after all tests, or past it. */
static uint8_t distance(const Ranges *ranges, unsigned first, unsigned end, unsigned skipped)
{
    if (first < end)
        return (uint8_t)skipped;
    unsigned to_refusal = ranges->count - ranges->printed;
    bool allowed = first % 2 == 0;
    if (allowed)
        return (uint8_t)(to_refusal + 1);
    return (uint8_t)to_refusal;
}

static void print_search(Ranges *ranges, unsigned first, unsigned end)
{
    if (first == end)
        return;
    unsigned middle = (first + end) / 2;
    ranges->printed++;
    print_instruction((struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, ranges->edges[middle],
                                                   distance(ranges, middle + 1, end, middle - first),
                                                   distance(ranges, first, middle, 0)));
    print_search(ranges, first, middle);
    print_search(ranges, middle + 1, end);
}

/* x32 numbers are far above the last range. */
static void print_ranges(uint32_t architecture, bool set_id)
{
    bool allowed[CALLS + 1] = {false};
    for (size_t i = 0; i < COUNT(allowed_calls); i++) {
        char name[64];
        for (int at = 0, size; sscanf(allowed_calls[i] + at, "%63s%n", name, &size) == 1; at += size) {
            int number = seccomp_syscall_resolve_name_arch(architecture, name);
            /* openat2 keeps its mode in memory, where a filter cannot look. */
            if (number >= 0 && number < CALLS && (set_id || strcmp(name, "openat2") != 0))
                allowed[number] = true;
        }
    }
    Ranges ranges = {0};
    for (unsigned number = 1; number <= CALLS; number++)
        if (allowed[number] != allowed[number - 1])
            ranges.edges[ranges.count++] = number;
    check(allowed[0] && ranges.count < MOST_RANGES, "jump over so many ranges");
    print_instruction((struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch)));
    print_instruction((struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, architecture, 1, 0));
    /* A 32-bit program cannot even exit, and would crash as if it had a bug. SIGSYS shows the real cause. */
    print_instruction((struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
    print_instruction((struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)));
    print_search(&ranges, 0, ranges.count);
    print_instruction((struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS));
}

/* For the ignored half of an argument, libseccomp loads it, masks it with 0, and tests that for 0. */
static bool starts_idle_test(const struct sock_filter *step, size_t left)
{
    return left > IDLE_TEST_STEPS && step[0].code == (BPF_LD | BPF_W | BPF_ABS) &&
           step[1].code == (BPF_ALU | BPF_AND | BPF_K) && !step[1].k && step[2].code == (BPF_JMP | BPF_JEQ | BPF_K) &&
           !step[2].k && !step[2].jt && step[3].code == step[0].code;
}

static void print_without_idle_tests(struct sock_filter *steps, size_t count)
{
    unsigned position[BPF_MAXINSNS + 1] = {0};
    size_t skipping = 0;
    for (size_t i = 0; i < count; i++) {
        if (starts_idle_test(steps + i, count - i))
            skipping = IDLE_TEST_STEPS;
        position[i + 1] = position[i];
        if (skipping)
            skipping--;
        else
            position[i + 1]++;
    }
    for (size_t i = 0; i < count; i++) {
        struct sock_filter step = steps[i];
        if (step.code == (BPF_JMP | BPF_JA)) {
            step.k = position[i + 1 + step.k] - position[i + 1];
        } else if (BPF_CLASS(step.code) == BPF_JMP) {
            step.jt = (uint8_t)(position[i + 1 + step.jt] - position[i + 1]);
            step.jf = (uint8_t)(position[i + 1 + step.jf] - position[i + 1]);
        }
        if (position[i + 1] > position[i])
            print_instruction(step);
    }
}

static scmp_filter_ctx start_filter(uint32_t architecture)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    check(filter && seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS)) == 0, "start a filter");
    check(seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2) == 0, "ask for a binary search");
    if (architecture != seccomp_arch_native())
        check(seccomp_arch_add(filter, architecture) == 0 && seccomp_arch_remove(filter, SCMP_ARCH_NATIVE) == 0,
              "change the architecture");
    return filter;
}

/* Prints the rules, ends the array, and releases the filter. */
static void finish_program(scmp_filter_ctx filter)
{
    FILE *exported = tmpfile();
    check(exported && seccomp_export_bpf(filter, fileno(exported)) == 0 && fseek(exported, 0, SEEK_SET) == 0, "export");
    struct sock_filter steps[BPF_MAXINSNS];
    print_without_idle_tests(steps, fread(steps, sizeof *steps, COUNT(steps), exported));
    printf("};\n");
    fclose(exported);
    seccomp_release(filter);
}

static void print_program(const char *name, uint32_t architecture, SetId set_id)
{
    scmp_filter_ctx filter = start_filter(architecture);
    DENY(filter, EPERM, "clone", HAS(0, CLONE_NEWUSER));
    DENY(filter, EPERM, "unshare", HAS(0, CLONE_NEWUSER));
    DENY(filter, EPERM, "ioctl", IS(1, TIOCSTI));
    DENY(filter, EPERM, "ioctl", IS(1, TIOCLINUX));
    deny_sockets(filter);
    protect_guest(filter);
    if (set_id != SET_ID_ALLOWED)
        restrict_set_id(filter, set_id);
    printf("static const struct sock_filter %s[] = {\n", name);
    print_ranges(architecture, set_id == SET_ID_ALLOWED);
    finish_program(filter);
}

/* A second filter, for root. Only one id exists, so a change of owner is skipped, with 0 as its errno. */
static void print_owner_program(uint32_t architecture)
{
    static const char *const calls[] = {"chown", "fchown", "lchown", "fchownat"};
    scmp_filter_ctx filter = start_filter(architecture);
    for (size_t i = 0; i < COUNT(calls); i++)
        add_rule(filter, SCMP_ACT_ERRNO(0), calls[i], NULL, 0);
    printf("static const struct sock_filter filter_any_owner[] = {\n");
    finish_program(filter);
}

/* For a monitor, which confines itself. It acts for the kernel that it runs, on files that may be root's. */
static void print_set_id_program(const char *name, uint32_t architecture, SetId set_id)
{
    scmp_filter_ctx filter = start_filter(architecture);
    restrict_set_id(filter, set_id);
    /* The broker has the one listener. runsc does without its own on a kernel that seems too old for it. */
    if (set_id == SET_ID_STRIPPED)
        DENY(filter, EINVAL, "seccomp", HAS(1, SECCOMP_FILTER_FLAG_NEW_LISTENER));
    add_rule(filter, SCMP_ACT_ERRNO(ENOSYS), "openat2", NULL, 0);
    add_rule(filter, SCMP_ACT_ERRNO(ENOSYS), "io_uring_setup", NULL, 0);
    printf("static const struct sock_filter %s[] = {\n", name);
    finish_program(filter);
}

static void print_programs(uint32_t architecture)
{
    print_program("filter_plain", architecture, SET_ID_ALLOWED);
    print_program("filter_no_set_id", architecture, SET_ID_DENIED);
    print_program("filter_strip_set_id", architecture, SET_ID_STRIPPED);
    print_owner_program(architecture);
    print_set_id_program("filter_only_set_id", architecture, SET_ID_DENIED);
    print_set_id_program("filter_only_strip", architecture, SET_ID_STRIPPED);
}

int main(void)
{
    /* The programs run on other machines, so what this kernel supports must not matter. */
    check(seccomp_api_set(API_WITH_LISTENERS) == 0, "use listeners");
    const struct scmp_version *version = seccomp_version();
    printf("/* Made by filter-make.c, with libseccomp %u.%u.%u. */\n", version->major, version->minor, version->micro);
    printf("#if defined __x86_64__\n");
    print_programs(SCMP_ARCH_X86_64);
    printf("#elif defined __aarch64__\n");
    print_programs(SCMP_ARCH_AARCH64);
    printf("#endif\n");
    return fflush(stdout) != 0;
}
