/* The saved boot of a machine: an entry of the cache, with its `memory` and the state of its `devices`. It is made
 * before the machine has seen any sandbox's files, and no sandbox can write to it, since each gets a copy. */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/system.h"
#include "base/text.h"
#include "guest/machine.h"
#include "vm/vm.h"

#include <cordon/cache.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>

enum { FORMAT = 1, PAGE = 4096, LARGEST_GUEST = 64 << 20 };
enum { BOOT_TIMEOUT_MS = 10000, EMULATED_BOOT_TIMEOUT_MS = 180000 };

static void add_identity(Buffer *key, const char *path)
{
    struct stat status = {0};
    stat(path, &status);
    buffer_format(key, "%s %jd %jd\n", path, (intmax_t)status.st_size, (intmax_t)status.st_mtime);
}

/* A saved machine fits only the QEMU and the processor that it ran on. */
static int make_key(const Machine *machine, Buffer *key, SandboxError *error)
{
    struct utsname host;
    AUTO_BUFFER Buffer guest = {0};
    if (uname(&host) < 0 || io_read_file(AT_FDCWD, machine->monitor.guest, &guest, LARGEST_GUEST) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "read '%s'", machine->monitor.guest);
    buffer_format(key, "format %d\nhost %s %s\nguest %" PRIx64 "\n", FORMAT, host.nodename, host.release,
                  bytes_digest(guest.data, guest.size));
    buffer_format(key, "memory %" PRIu64 "\nprocessors %u\nemulated %d\nonline %d\n", machine->memory,
                  machine->processors, machine->emulates, machine->is_online);
    add_identity(key, machine->qemu);
    add_identity(key, machine->kernel);
    return buffer_check(key, error);
}

static int make_memory(const Machine *machine, SandboxError *error)
{
    AUTO_FD int memory = system_memory_file("machine");
    if (memory < 0 || ftruncate(memory, (off_t)machine->memory) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make the machine's memory");
    return take_fd(&memory);
}

/* Calls `copy` for each part of a file that is no hole. */
static int each_extent(int from, int to, int (*copy)(int from, int to, off_t start, off_t end))
{
    off_t end = 0;
    for (;;) {
        off_t start = lseek(from, end, SEEK_DATA);
        if (start < 0)
            return errno == ENXIO ? 0 : -1;
        end = lseek(from, start, SEEK_HOLE);
        if (end < 0 || copy(from, to, start, end) < 0)
            return -1;
    }
}

/* A boot zeroes much of what it touches, and each page that is kept is copied for every sandbox. */
static int copy_used_pages(int from, int to, off_t start, off_t end)
{
    static const char zeroes[PAGE];
    for (off_t at = start; at < end; at += PAGE) {
        char page[PAGE];
        if (pread(from, page, PAGE, at) != PAGE)
            return -1;
        if (memcmp(page, zeroes, PAGE) != 0 && pwrite(to, page, PAGE, at) != PAGE)
            return -1;
    }
    return 0;
}

static int copy_whole(int from, int to, off_t start, off_t end)
{
    if (lseek(to, start, SEEK_SET) < 0)
        return -1;
    while (start < end)
        if (RETRY(sendfile(to, from, &start, (size_t)(end - start))) <= 0)
            return -1;
    return 0;
}

/* Through a command, since the files there may belong to another user. */
static int place_initrd(Machine *machine, SandboxError *error)
{
    AUTO_BUFFER Buffer initrd = {0};
    if (kernel_make_initrd(machine, &initrd, error) < 0)
        return -1;
    AUTO_FD int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    SandboxRequest request = {.size = sizeof request,
                              .argv = (const char *const[]){"tee", INITRD_FILE, NULL},
                              .env = (const char *const[]){NULL},
                              .directory = "/",
                              .input = initrd.data,
                              .input_size = initrd.size,
                              .input_fd = -1,
                              .control_fd = -1,
                              .out.fd = nowhere,
                              .err.fd = nowhere};
    SandboxResult *result = cordon_result_new();
    if (!result)
        return fail_memory(error);
    SandboxBackend *outer = machine->monitor.outer;
    int status = outer->execute(outer, &request, result, error);
    if (status == 0 && (result->outcome != CORDON_EXITED || result->exit_code))
        status = cordon_fail(error, CORDON_E_SETUP, 0, "`tee` could not write the machine's initrd");
    cordon_result_free(result);
    return status;
}

static int await_boot(const Machine *machine, SandboxError *error)
{
    const Program *program = &machine->monitor.program;
    int timeout_ms = machine->emulates ? EMULATED_BOOT_TIMEOUT_MS : BOOT_TIMEOUT_MS;
    if (io_wait(program->ends[0], POLLIN, deadline_after(timeout_ms)) == 0)
        return cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "the machine did not boot within %d s%s", timeout_ms / 1000,
                           machine->emulates ? ""
                                             : " under KVM, as happens inside some virtual machines; set "
                                               "backends.vm.accelerator to 'emulate', which is slow, or use gvisor");
    char line[sizeof MACHINE_BOOTED] = "";
    recv(program->ends[0], line, sizeof line - 1, 0);
    if (text_equal(line, MACHINE_BOOTED))
        return 0;
    cordon_fail(error, CORDON_E_LOST, 0, "the machine ended as it booted");
    program_explain(program, error);
    return -1;
}

static int open_part(Machine *machine, const char *entry, const char *name, int flags, SandboxError *error)
{
    const char *path = path_join(&machine->monitor.arena, entry, name);
    int fd = open(path, flags | O_CLOEXEC, 0600);
    if (fd < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "open '%s'", path);
    return fd;
}

static int boot_and_save(Machine *machine, const char *entry, int memory, SandboxError *error)
{
    AUTO_FD int devices = open_part(machine, entry, "devices", O_WRONLY | O_CREAT, error);
    AUTO_FD int saved = open_part(machine, entry, "memory", O_WRONLY | O_CREAT, error);
    if (devices < 0 || saved < 0 || place_initrd(machine, error) < 0)
        return -1;
    if (qemu_start(machine, memory, true, error) < 0 || await_boot(machine, error) < 0 ||
        qemu_save(machine, devices, error) < 0)
        return -1;
    if (each_extent(memory, saved, copy_used_pages) < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "save the machine's memory in '%s'", entry);
    return 0;
}

static void tell_user(const Machine *machine, const char *line)
{
    const SandboxSetup *setup = machine->monitor.setup;
    if (setup->progress)
        setup->progress(setup->progress_context, line);
}

static int make_entry(void *context, const char *entry, SandboxError *error)
{
    Machine *machine = context;
    tell_user(machine, "booting a machine, from which later sandboxes of this size start");
    AUTO_FD int memory = make_memory(machine, error);
    if (memory < 0)
        return -1;
    int status = boot_and_save(machine, entry, memory, error);
    qemu_end(machine);
    return status;
}

static void note_waiting(void *machine)
{
    tell_user(machine, "waiting for a machine that another run is booting");
}

static int restore(Machine *machine, const char *entry, SandboxError *error)
{
    AUTO_FD int devices = open_part(machine, entry, "devices", O_RDONLY, error);
    AUTO_FD int saved = open_part(machine, entry, "memory", O_RDONLY, error);
    AUTO_FD int memory = make_memory(machine, error);
    if (devices < 0 || saved < 0 || memory < 0 || qemu_start(machine, memory, false, error) < 0)
        return -1;
    /* QEMU starts meanwhile. It reads none of the memory before it has the devices. */
    int status = each_extent(saved, memory, copy_whole);
    if (status < 0)
        cordon_fail(error, CORDON_E_IO, errno, "read the saved machine in '%s'", entry);
    else
        status = qemu_restore(machine, devices, error);
    /* It may not have taken the descriptor yet. */
    if (status < 0)
        qemu_end(machine);
    return status;
}

int saved_wake(Machine *machine, SandboxError *error)
{
    AUTO_BUFFER Buffer key = {0};
    if (make_key(machine, &key, error) < 0)
        return -1;
    AUTO_FREE char *entry = NULL;
    SandboxCacheOrder order = {"machines", key.data, make_entry, note_waiting, machine};
    int hold = cordon_cache_hold(&order, &entry, error);
    if (hold < 0)
        return -1;
    int status = restore(machine, entry, error);
    cordon_cache_release(hold);
    if (status < 0)
        return cordon_fail_within(error, "wake the saved machine, which `cordon prune machines` would renew");

    Program *program = &machine->monitor.program;
    MachineWaking waking = {.now_ms = clock_wall_ms()};
    if (system_random(waking.seed, sizeof waking.seed) < 0 || wire_write(program->ends[0], &waking, sizeof waking) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "reseed the machine");
    return program_connect(program, error);
}
