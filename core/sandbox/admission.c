/* The queue of calls that wait for descriptors. They are the whole process's, so the queue is too. See admission.h. */
#include "sandbox/admission.h"
#include "base/io.h"
#include "base/thread.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/param.h>
#include <sys/resource.h>

enum {
    /* The most that a call takes at once. */
    COMMAND_PEAK = 12,
    OPEN_PEAK = 48,
    /* It needs most of that only as it starts, so what is kept for it shrinks to nothing over this time. */
    START_US = 1000000,
    /* For the calls' later steps, and for a pool's thread, which may open a sandbox at any time. */
    SPARE = 48,
    MOST_SKIPPED = 4096,
    POLL_MS = 50,
    /* Whoever has just opened or used a sandbox is about to use or close it. */
    NEXT_CALL_US = 100000
};

typedef struct Queue {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    Admission *running;
    Admission *waiting[CALL_KINDS]; /* oldest first. Commands pass openings, since their sandboxes hold descriptors */
    int64_t last_end;
} Queue;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static Queue admissions;
static _Thread_local bool is_in_call;

/* Also in a forked child, which has none of the other threads. */
static void empty_queue(void)
{
    admissions = (Queue){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
}

static void make_queue(void)
{
    empty_queue();
    pthread_atfork(NULL, NULL, empty_queue);
}

static void append(Admission **list, Admission *admission)
{
    while (*list)
        list = &(*list)->next;
    admission->next = NULL;
    *list = admission;
}

static void take_out(Admission **list, const Admission *admission)
{
    while (*list && *list != admission)
        list = &(*list)->next;
    if (*list)
        *list = admission->next;
}

/* The highest numbers are the last to be taken, so the search starts there. */
static bool are_free(int64_t count)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return true;
    int skipped = 0;
    for (int fd = (int)MIN(limit.rlim_cur, INT_MAX) - 1; fd >= 0 && count > 0 && skipped < MOST_SKIPPED; fd--) {
        if (fcntl(fd, F_GETFD) < 0)
            count--;
        else
            skipped++;
    }
    return count == 0;
}

static int64_t peak_of(const Admission *admission)
{
    return admission->kind == CALL_OPEN ? OPEN_PEAK : COMMAND_PEAK;
}

static bool may_begin(const Admission *admission, bool has_waited)
{
    if (admissions.waiting[admission->kind] != admission)
        return false;
    int64_t now = clock_us();
    int64_t needed = peak_of(admission) + SPARE;
    bool is_worth_waiting = false;
    for (const Admission *other = admissions.running; other; other = other->next) {
        needed += peak_of(other) * MAX(START_US - (now - other->began), 0) / START_US;
        is_worth_waiting |= other->callbacks == 0;
    }
    if (admission->kind == CALL_OPEN && has_waited)
        is_worth_waiting |= now - admissions.last_end < NEXT_CALL_US;
    return !is_worth_waiting || are_free(needed);
}

static bool asks_to_give_up(bool (*gives_up)(void *context), void *context)
{
    if (!gives_up)
        return false;
    pthread_mutex_unlock(&admissions.lock);
    bool answer = gives_up(context);
    pthread_mutex_lock(&admissions.lock);
    return answer;
}

void admission_skip(Admission *admission)
{
    admission->is_inside = !is_in_call;
    is_in_call = true;
}

bool admission_await(Admission *admission, CallKind kind, bool (*gives_up)(void *context), void *context)
{
    admission_skip(admission);
    if (!admission->is_inside)
        return true;
    pthread_once(&once, make_queue);
    HOLD(&admissions.lock);
    admission->kind = kind;
    append(&admissions.waiting[kind], admission);
    bool has_waited = false;
    bool has_given_up = false;
    while (!has_given_up && !may_begin(admission, has_waited)) {
        thread_wait(&admissions.changed, &admissions.lock, deadline_after(POLL_MS));
        has_waited = true;
        has_given_up = asks_to_give_up(gives_up, context);
    }
    take_out(&admissions.waiting[kind], admission);
    pthread_cond_broadcast(&admissions.changed);
    if (has_given_up)
        return false;
    admission->began = clock_us();
    append(&admissions.running, admission);
    return true;
}

void admission_end(Admission *admission)
{
    if (admission->is_inside)
        is_in_call = false;
    if (!admission->began)
        return;
    HOLD(&admissions.lock);
    take_out(&admissions.running, admission);
    admissions.last_end = clock_us();
    pthread_cond_broadcast(&admissions.changed);
}

static int write_watched(void *context, const void *data, size_t size)
{
    const WatchedSink *sink = context;
    sink->admission->callbacks++;
    int status = sink->given.write(sink->given.context, data, size);
    sink->admission->callbacks--;
    return status;
}

void admission_watch(Admission *admission, SandboxRequest *request, WatchedSink sinks[2])
{
    if (!admission->began)
        return;
    /* One callback for both makes them one stream, which must stay so. */
    bool are_one = request->out.write == request->err.write && request->out.context == request->err.context;
    sinks[0] = (WatchedSink){request->out, admission};
    sinks[1] = (WatchedSink){request->err, admission};
    if (request->out.write)
        request->out = (SandboxSink){write_watched, &sinks[0], -1};
    if (request->err.write)
        request->err = (SandboxSink){write_watched, are_one ? &sinks[0] : &sinks[1], -1};
}
