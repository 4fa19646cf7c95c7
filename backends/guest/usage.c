/* Measures processor time, memory and disk, for the limits that the guest keeps and for the `usage` operation. */
#include "base/io.h"
#include "base/text.h"
#include "base/tree.h"
#include "guest/processes.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

enum { TEXT_SIZE = 2048 };

/* Where /proc tells of a process's memory. The labels start a line, since a process chooses the name before them. */
typedef struct MemoryFile {
    const char *name, *private_label, *shared_label;
} MemoryFile;

/* Resident sizes count a shared page once for each process. Proportional ones share it out, but are slow to get. */
static const MemoryFile resident = {"status", "\nRssAnon:", "\nRssShmem:"};
static const MemoryFile proportional = {"smaps_rollup", "\nPss_Anon:", "\nPss_Shmem:"};

typedef struct Memory {
    uint64_t private, shared;
} Memory;

static uint64_t ticks_to_us(uint64_t ticks)
{
    return ticks * 1000000 / (uint64_t)sysconf(_SC_CLK_TCK);
}

static uint64_t peak_memory_of(pid_t pid)
{
    char path[32], text[TEXT_SIZE];
    snprintf(path, sizeof path, "/proc/%d/status", (int)pid);
    io_read_setting(AT_FDCWD, path, text, sizeof text);
    return text_number_after(text, "\nVmHWM:") * 1024;
}

CommandUsage usage_of_command(const Command *command, bool with_memory)
{
    CommandUsage usage = {.peak_memory = command->peak_memory};
    uint64_t ticks = 0;
    SCAN(scan);
    pid_t pid;
    while ((pid = scan_next(&scan))) {
        if (!tag_belongs(tag_of(pid), command))
            continue;
        ProcessStat stat = process_stat(pid);
        ticks += stat.cpu_ticks;
        if (stat.ignores_children)
            usage.loses_children = true;
        if (with_memory) {
            uint64_t peak = peak_memory_of(pid);
            usage.peak_memory = MAX(usage.peak_memory, peak);
        }
    }
    usage.cpu_us = command->reaped_cpu_us + ticks_to_us(ticks);
    return usage;
}

uint64_t usage_counted_cpu_us(const Command *command)
{
    uint64_t nanoseconds;
    if (command->counter < 0 || read(command->counter, &nanoseconds, sizeof nanoseconds) != sizeof nanoseconds)
        return 0;
    return nanoseconds / 1000;
}

/* Describes the tmpfs that the private directories share. Under Landlock there is none. */
static bool stat_private_files(struct statvfs *files)
{
    return getpid() == 1 && statvfs("/dev/shm", files) == 0;
}

uint64_t usage_private_files(void)
{
    struct statvfs files;
    if (!stat_private_files(&files))
        return 0;
    return (files.f_blocks - files.f_bfree) * files.f_frsize;
}

bool usage_disk_is_full(void)
{
    struct statvfs files;
    if (!stat_private_files(&files) || !files.f_blocks)
        return false;
    /* gVisor counts no inodes. */
    return !files.f_bavail || (files.f_files && !files.f_ffree);
}

static bool read_thread_memory(pid_t pid, pid_t thread, const MemoryFile *file, Memory *memory)
{
    char path[64], text[TEXT_SIZE];
    snprintf(path, sizeof path, "/proc/%d/task/%d/%s", (int)pid, (int)thread, file->name);
    io_read_setting(AT_FDCWD, path, text, sizeof text);
    if (!strstr(text, file->private_label))
        return false;
    memory->private = text_number_after(text, file->private_label) * 1024;
    memory->shared = text_number_after(text, file->shared_label) * 1024;
    return true;
}

static bool read_memory(pid_t pid, const MemoryFile *file, Memory *memory)
{
    if (read_thread_memory(pid, pid, file, memory))
        return true;
    /* Once a process's first thread has ended, only the others show its memory. */
    AUTO_DIR DIR *threads = threads_open(pid);
    pid_t thread;
    while ((thread = threads_next(threads)))
        if (thread != pid && read_thread_memory(pid, thread, file, memory))
            return true;
    return false;
}

static uint64_t memory_in_use(const MemoryFile *file, const Command *commands, pid_t *largest)
{
    AUTO(memory_files_end) MemoryFiles held = {0};
    /* A copy of the caller's input is not the command's doing. */
    for (const Command *command = commands; command; command = command->next)
        memory_files_skip(&held, command->input_inode);
    Memory total = {0};
    uint64_t most = 0;
    SCAN(scan);
    pid_t pid;
    while ((pid = scan_next(&scan))) {
        Memory own = {0};
        /* A process can close its proportional sizes to us, but not the resident ones. */
        if (!read_memory(pid, file, &own) && file != &resident)
            read_memory(pid, &resident, &own);
        total.private += own.private;
        total.shared += own.shared;
        uint64_t held_before = held.size;
        memory_files_add(&held, pid);
        uint64_t size = own.private + MAX(own.shared, held.size - held_before);
        if (size >= most) {
            most = size;
            *largest = pid;
        }
    }
    uint64_t stored = held.size + memory_in_segments() + usage_private_files();
    /* Shared memory may be a mapping of those same files. */
    return total.private + MAX(total.shared, stored);
}

pid_t usage_largest_over(uint64_t limit, const Command *commands)
{
    pid_t largest = 0;
    if (memory_in_use(&resident, commands, &largest) <= limit)
        return 0;
    if (memory_in_use(&proportional, commands, &largest) <= limit)
        return 0;
    return largest;
}

Usage usage_of_sandbox(void)
{
    pid_t largest;
    Usage usage = {.memory = memory_in_use(&proportional, NULL, &largest)};
    uint64_t ticks = 0;
    SCAN(scan);
    pid_t pid;
    while ((pid = scan_next(&scan))) {
        ProcessStat stat = process_stat(pid);
        ticks += stat.cpu_ticks;
        if (stat.state)
            usage.processes++;
    }
    /* A process that keeps forking and ending can slip past a scan, but it is always some child's descendant. */
    if (!usage.processes && waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0)
        usage.processes = 1;
    struct rusage reaped = {0};
    getrusage(RUSAGE_CHILDREN, &reaped);
    usage.cpu_us = usage_cpu_us(&reaped) + ticks_to_us(ticks);
    return usage;
}
