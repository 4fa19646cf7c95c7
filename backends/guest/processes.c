/* Finds the sandbox's processes and those of each command, and signals them.
 *
 * The tag is a hard limit that the kernel ignores, children inherit, and nobody inside can raise. Each command
 * gets a lower one than the last, so a process can shed its own but never take an earlier command's. */
#include "guest/processes.h"
#include "base/io.h"
#include "base/text.h"
#include "base/tree.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/wait.h>

/* Fields of /proc/PID/stat, counted from the one after the name. */
enum { STATE_FIELD = 0, PARENT_FIELD = 1, FIRST_TIME_FIELD = 11, LAST_TIME_FIELD = 14, IGNORED_FIELD = 30 };

static uint64_t newest_tag;
static int tag_limit = RLIMIT_LOCKS;

/* gVisor lets nobody set the first, and also ignores the second. Programs show that one, so it is not the usual. */
void tag_choose_limit(void)
{
    struct rlimit own;
    if (getrlimit(tag_limit, &own) < 0 || setrlimit(tag_limit, &own) < 0)
        tag_limit = RLIMIT_RSS;
}

uint64_t tag_next(void)
{
    struct rlimit own;
    if (!newest_tag && getrlimit(tag_limit, &own) == 0)
        newest_tag = MIN(own.rlim_max, INT64_MAX);
    return --newest_tag;
}

int tag_take(uint64_t tag)
{
    return setrlimit(tag_limit, &(struct rlimit){tag, tag});
}

uint64_t tag_of(pid_t pid)
{
    struct rlimit limit;
    if (prlimit(pid, tag_limit, NULL, &limit) < 0)
        return 0;
    return MAX(limit.rlim_max, 1);
}

bool tag_belongs(uint64_t tag, const Command *command)
{
    return tag && (command->alone || tag == command->tag || tag < newest_tag);
}

static ProcessStat read_stat(const char *path)
{
    char text[1024];
    io_read_setting(AT_FDCWD, path, text, sizeof text);
    ProcessStat stat = {0};
    /* The name may hold brackets and spaces of its own. */
    const char *at = strrchr(text, ')');
    for (int field = 0; at && field <= IGNORED_FIELD; field++) {
        at = strchr(at + 1, ' ');
        if (!at)
            break;
        if (field == STATE_FIELD)
            stat.state = at[1];
        else if (field == PARENT_FIELD)
            stat.parent = (pid_t)text_number_after(at, "");
        else if (field >= FIRST_TIME_FIELD && field <= LAST_TIME_FIELD)
            stat.cpu_ticks += text_number_after(at, "");
        else if (field == IGNORED_FIELD)
            stat.ignores_children = text_number_after(at, "") & (1U << (SIGCHLD - 1));
    }
    return stat;
}

ProcessStat process_stat(pid_t pid)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/stat", (int)pid);
    return read_stat(path);
}

ProcessStat thread_stat(pid_t pid, pid_t thread)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/task/%d/stat", (int)pid, (int)thread);
    return read_stat(path);
}

DIR *threads_open(pid_t pid)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/task", (int)pid);
    return tree_list(AT_FDCWD, path);
}

pid_t threads_next(DIR *threads)
{
    if (!threads)
        return 0;
    const struct dirent *entry = tree_next(threads);
    if (!entry)
        return 0;
    return (pid_t)text_number_after(entry->d_name, "");
}

static bool has_pid_namespace(void)
{
    return getpid() == 1;
}

static pid_t *slot(Scan *scan, pid_t pid)
{
    return &scan->found[(size_t)pid % COUNT(scan->found)];
}

static bool has_ended(pid_t pid)
{
    return !tag_of(pid) && errno == ESRCH;
}

/* Among the host's processes. The tag is a quick first test; orphans go to the guest, so descent settles it. */
static bool descends_from_guest(Scan *scan, pid_t pid)
{
    uint64_t tag = tag_of(pid);
    if (!tag || tag == tag_of(0))
        return false;
    pid_t guest = getpid();
    pid_t first_parent = pid;
    pid_t at = pid;
    while (at > 1) {
        pid_t parent = process_stat(at).parent;
        if (first_parent == pid)
            first_parent = at;
        if (parent == guest || (parent && *slot(scan, parent) == parent)) {
            *slot(scan, pid) = pid;
            *slot(scan, first_parent) = first_parent;
            return true;
        }
        /* An ancestor has just ended, so the process has new ones. Start again. */
        if (!parent && at != pid && process_stat(pid).parent && has_ended(at))
            parent = pid;
        at = parent;
    }
    return false;
}

pid_t scan_next(Scan *scan)
{
    if (!scan->listing)
        return 0;
    bool all_are_ours = has_pid_namespace();
    const struct dirent *entry;
    while ((entry = readdir(scan->listing))) {
        pid_t pid = (pid_t)text_number_after(entry->d_name, "");
        if (pid > 1 && (all_are_ours || descends_from_guest(scan, pid)))
            return pid;
    }
    return 0;
}

void scan_end(Scan *scan)
{
    if (scan->listing)
        closedir(scan->listing);
}

bool processes_include(pid_t id)
{
    if (id > 0)
        return has_pid_namespace() || descends_from_guest(&(Scan){0}, id);
    /* A group lies within one session, and each command has its own, so one member is proof enough. */
    SCAN(scan);
    pid_t pid;
    while ((pid = scan_next(&scan)))
        if (-getpgid(pid) == id)
            return true;
    return false;
}

/* A signal to a group also reaches a child that is being forked within it. */
static bool signal_with_group(pid_t pid, int number)
{
    pid_t group = getpgid(pid);
    bool found = kill(pid, number) == 0;
    if (group > 1 && group != getpgrp() && kill(-group, number) == 0)
        found = true;
    return found;
}

bool processes_signal_all(int number)
{
    /* One call reaches them all at once, so no fork escapes it. */
    if (has_pid_namespace())
        return kill(-1, number) == 0;
    bool found = false;
    SCAN(scan);
    pid_t pid;
    while ((pid = scan_next(&scan)))
        if (signal_with_group(pid, number))
            found = true;
    return found;
}

bool processes_kill(const Command *command)
{
    if (command->alone)
        return processes_signal_all(SIGKILL);
    bool found = false;
    if (command->pid) {
        found = kill(command->pid, SIGKILL) == 0;
        kill(-command->pid, SIGKILL);
    }
    SCAN(scan);
    pid_t pid;
    while ((pid = scan_next(&scan)))
        if (tag_belongs(tag_of(pid), command) && signal_with_group(pid, SIGKILL))
            found = true;
    return found || !scan.listing;
}

bool processes_signal(const Command *command, int number)
{
    /* Its own group gets it all at once, so that no script goes on to its next line. */
    bool found = command->pid && kill(-command->pid, number) == 0;
    SCAN(scan);
    pid_t pid;
    while ((pid = scan_next(&scan)))
        if (tag_belongs(tag_of(pid), command) && getpgid(pid) != command->pid && kill(pid, number) == 0)
            found = true;
    return found;
}

void processes_end_all(void)
{
    for (;;) {
        pid_t reaped = waitpid(-1, NULL, __WALL | WNOHANG);
        if (reaped < 0)
            return;
        if (reaped == 0 && processes_signal_all(SIGKILL))
            waitpid(-1, NULL, __WALL);
    }
}
