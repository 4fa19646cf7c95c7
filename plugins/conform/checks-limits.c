/* The guarantees about limits. Each action is bounded, so a backend that enforces nothing does no harm. */
#include "base/text.h"
#include "conform/conform.h"

#include <poll.h>
#include <sys/param.h>

#define SPIN "i=0; while [ $i -lt %d ]; do i=$((i + 1)); done"

static void check_memory(Trial *trial, const char *settings, const char *hold)
{
#define HOLD "x=xxx; for i in 1 2 3 4 5 6 7 8 9 10 11 12; do x=$x$x$x$x; done; %s; echo ${#x}"
    const SandboxResult *result = trial_sh(trial, trial_open(trial, "%s", settings), HOLD, hold);
    trial_expect(trial, result->outcome == CORDON_OUT_OF_MEMORY && !*result->out, result,
                 "outcome out_of_memory for 48M under a limit of 32M");
    Sandbox *control = trial_open_control(trial, "{\"limits\": {\"memory\": \"512M\", \"best_effort\": \"memory\"}}");
    trial_expect_output(trial, trial_sh(trial, control, HOLD, "true"), "50331648\n");
}

static void memory(Trial *trial)
{
    check_memory(trial, "{\"limits\": {\"memory\": \"32M\"}}", "true");
}

static void memory_watch(Trial *trial)
{
    check_memory(trial, "{\"limits\": {\"memory\": \"32M\", \"best_effort\": \"memory\"}}", "sleep 5");
}

static void pids(Trial *trial)
{
    const char *script = "i=0; while [ $i -lt 40 ]; do sleep 2 >/dev/null 2>&1 & i=$((i + 1)); done; echo started";
    const SandboxResult *result = trial_sh(trial, trial_open(trial, "{\"limits\": {\"pids\": 20}}"), "%s", script);
    trial_expect(trial, !*result->out || strstr(result->err, "fork"), result,
                 "40 processes not to start under a limit of 20");
    trial_expect_output(trial, trial_sh(trial, trial_open(trial, "{\"limits\": {\"pids\": 60}}"), "%s", script),
                        "started\n");
}

typedef struct Effort {
    double share; /* of one processor, by the shell's own account */
    double pace;  /* rounds of a loop in each microsecond */
} Effort;

/* Four busy shells, so that even a busy machine gives them more than the limit. Each prints its rounds, and then
 * `times` prints two lines such as "0m0.250s 0m0.010s", of which the second is theirs. */
#define BUSY                                                                                                           \
    "for n in 1 2 3 4; do (trap 'echo rounds $i; exit' TERM; " SPIN ") & all=\"$all $!\"; done; "                      \
    "sleep 1; kill $all; wait; echo times; times"
#define CPU_LIMIT 0.05
#define MOST_SHARE 0.09          /* the limit, with room for a scheduler's rounding */
#define LEAST_CONTROL_SHARE 0.25 /* what four busy shells get, unless the machine is overloaded */
enum { MOST_ROUNDS = 100000000, CPU_ATTEMPTS = 5 };

static double seconds_of_children(const char *output)
{
    const char *at = strstr(output, "times\n");
    if (at)
        at = strchr(at + strlen("times\n"), '\n');
    double seconds = 0;
    while (at && strchr(at, 'm')) {
        char *end;
        seconds += strtod(strchr(at, 'm') + 1, &end);
        at = end;
    }
    return seconds;
}

static Effort effort_of(const SandboxResult *result)
{
    double elapsed_us = (double)MAX(result->elapsed_us, 1);
    double rounds = 0;
    for (const char *at = strstr(result->out, "rounds "); at; at = strstr(at + 1, "rounds "))
        rounds += (double)text_number_after(at, "rounds ");
    return (Effort){.share = seconds_of_children(result->out) * 1e6 / elapsed_us, .pace = rounds / elapsed_us};
}

/* A kernel of the sandbox's own, such as gVisor's, also counts the time for which it was held back. The work that was
 * done, beside the control's, then tells. */
static double share_of(Effort limited, Effort control)
{
    /* Held back so far, its shells may have been ended before they could count a round. */
    if (control.pace <= 0)
        return limited.share;
    return MIN(limited.share, control.share * limited.pace / control.pace);
}

/* Other work on the machine can only lower a share. So a high share is a fault, but a low one proves the limit only if
 * the control, at the same moment, got clearly more. */
static void cpus(Trial *trial)
{
    Sandbox *sandbox = trial_open(trial, "{\"limits\": {\"cpus\": %g}}", CPU_LIMIT);
    Sandbox *unlimited = trial_open_control(trial, "{}");
    const char *script = arena_format(&trial->arena, BUSY, MOST_ROUNDS);
    double highest = 0;
    for (int attempt = 0; attempt < CPU_ATTEMPTS && trial->verdict == PASSED; attempt++) {
        SandboxCommand *first = trial_start(trial, sandbox, trial_script(trial, sandbox, script));
        SandboxCommand *second = trial_start(trial, unlimited, trial_script(trial, unlimited, script));
        Effort limited = effort_of(trial_wait(trial, first));
        Effort control = effort_of(trial_wait(trial, second));
        /* Such a kernel overcounts the control too, on a busy machine. Only the work that was done can be compared. */
        if (sandbox && (cordon_facts(sandbox)->guarantees & CORDON_ENFORCES_KERNEL))
            control.share = MIN(control.share, LEAST_CONTROL_SHARE);
        double share = share_of(limited, control);
        if (share < MOST_SHARE && control.share > MAX(MOST_SHARE, 2 * share))
            return;
        highest = MAX(highest, share);
    }
    trial_expect(trial, highest < MOST_SHARE, NULL,
                 arena_format(&trial->arena, "%g of a processor, and got %.2f", CPU_LIMIT, highest));
    trial_skip(trial, "not proved: the machine is so busy that a sandbox with no limit got no more");
}

/* How much longer a limit on time must be, where starting programs is slow, as on an emulated machine. */
static int64_t slack_ms(Trial *trial, Sandbox *sandbox)
{
    enum { STARTS = 3 };
    return STARTS * (int64_t)trial_sh(trial, sandbox, "setsid seq 1; sleep 0; true")->elapsed_us / 1000;
}

static void cpu_time(Trial *trial)
{
    Sandbox *control = trial_open(trial, "{}");
    double limit = 0.3 + (double)slack_ms(trial, control) / 1000;
    trial_close(trial, control);
    Sandbox *sandbox = trial_open(trial, "{\"limits\": {\"cpu_time\": %.3f}}", limit);
    const SandboxResult *result = trial_sh(trial, sandbox, "for n in $(seq 400); do (" SPIN "); done", 20000);
    trial_expect(trial, result->outcome == CORDON_CPU_TIMED_OUT, result,
                 "outcome cpu_timeout for many short, busy children");
    trial_expect_output(trial, trial_sh(trial, sandbox, "sleep %.3f; echo idle", limit + 0.2), "idle\n");
}

static void disk(Trial *trial)
{
    const char *script =
        "for place in . \"$HOME\" \"$TMPDIR\"; do head -c 3000000 /dev/zero >\"$place/big\" || exit; done; echo fits";
    const SandboxResult *result = trial_sh(trial, trial_open(trial, "{\"limits\": {\"disk\": \"8M\"}}"), "%s", script);
    trial_expect(trial, !*result->out, result, "9 MB over the workspace, home and /tmp not to fit in 8M");
    trial_expect_output(trial, trial_sh(trial, trial_open(trial, "{\"limits\": {\"disk\": \"16M\"}}"), "%s", script),
                        "fits\n");
}

static const SandboxResult *run_briefly(Trial *trial, Sandbox *sandbox, const char *script)
{
    int64_t timeout_ms = 700 + slack_ms(trial, sandbox);
    SandboxRequest *request = trial_script(trial, sandbox, script);
    request->timeout_ms = timeout_ms;
    return trial_execute(trial, sandbox, request);
}

static void timeout(Trial *trial)
{
    Sandbox *sandbox = trial_open(trial, "{}");
    const SandboxResult *result = run_briefly(trial, sandbox, "trap '' TERM; echo early; sleep 10; echo late");
    trial_expect(trial,
                 result->outcome == CORDON_TIMED_OUT && text_equal(result->out, "early\n") &&
                     result->elapsed_us < 8000000,
                 result, "outcome timeout after 0.7 s, with the earlier output");
    trial_expect_output(trial, trial_sh(trial, sandbox, "sleep 0.8; echo late"), "late\n");
}

/* A daemon, with its own session and no parent, that adds to a file for ten seconds. */
#define DAEMON(file)                                                                                                   \
    "(setsid sh -c 'for i in $(seq 200); do echo >>" file "; sleep 0.05; done' </dev/null >/dev/null 2>&1 &); "        \
    "until [ -s " file " ]; do sleep 0.02; done; "
enum { SEVERAL_BEATS_MS = 400 };
#define GROWS(file) "a=$(wc -l <" file "); sleep 0.5; [ \"$a\" = \"$(wc -l <" file ")\" ] && echo dead || echo alive"

static void process_tree(Trial *trial)
{
    Sandbox *sandbox = trial_open(trial, "{}");
    trial_sh(trial, sandbox, DAEMON("spared"));
    const SandboxResult *result = run_briefly(trial, sandbox, DAEMON("killed") "sleep 10");
    trial_expect(trial, result->outcome == CORDON_TIMED_OUT, result, "outcome timeout");
    trial_expect_output(trial, trial_sh(trial, sandbox, GROWS("killed")), "dead\n");
    trial_expect_output(trial, trial_sh(trial, sandbox, GROWS("spared")), "alive\n");
}

static void process_tree_at_close(Trial *trial)
{
    Sandbox *sandbox = trial_open(trial, "{\"workspace\": %s}", trial_as_json(trial, trial->directory));
    trial_expect_output(trial, trial_sh(trial, sandbox, DAEMON("beat") GROWS("beat")), "alive\n");
    trial_close(trial, sandbox);
    const char *before = trial_read(trial, "beat");
    if (trial->verdict == PASSED)
        poll(NULL, 0, SEVERAL_BEATS_MS);
    trial_expect(trial, text_equal(before, trial_read(trial, "beat")), NULL, "a daemon to end with its sandbox");
}

const Check limit_checks[] = {
    {"use past the limit ends as out of memory", CORDON_ENFORCES_MEMORY, 0, memory},
    {"lasting use past the limit ends as out of memory", CORDON_ENFORCES_MEMORY_WATCH, 0, memory_watch},
    {"no more processes start than the limit", CORDON_ENFORCES_PIDS, 0, pids},
    {"a busy command gets only its share", CORDON_ENFORCES_CPUS, 0, cpus},
    {"the time of children counts, and waiting does not", CORDON_ENFORCES_CPU_TIME, 0, cpu_time},
    {"the private directories share one size", CORDON_ENFORCES_DISK, 0, disk},
    {"a command ends at its deadline", CORDON_ENFORCES_TIMEOUT, 0, timeout},
    {"a timeout ends that command's daemons, and no other's", CORDON_ENFORCES_PROCESS_TREE, CORDON_CAN_STATE,
     process_tree},
    {"nothing outlives the sandbox", CORDON_ENFORCES_PROCESS_TREE, 0, process_tree_at_close},
    {0},
};
