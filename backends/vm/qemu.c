/* Starts QEMU, and steers it by its monitor protocol, QMP. */
#include "base/error.h"
#include "base/io.h"
#include "base/json-message.h"
#include "base/system.h"
#include "base/text.h"
#include "guest/machine.h"
#include "vm/vm.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>

/* A request's two further descriptors get these numbers. */
#define MEMORY_FD "4"
#define COMMANDS_FD "5"
#define SHARE "local,path=/view,security_model=none,multidevs=remap,id="

enum { REPLY_TIMEOUT_MS = 30000, LONGEST_REPLY = 1 << 16, READ_CHUNK = 4096, CALIBRATION_US = 20000, AGAIN_US = 1000 };

/* An emulated machine reads the host's own time stamp counter. Under load, its kernel would fail to measure that. */
static uint64_t counter_khz(void)
{
#ifdef __x86_64__
    int64_t began = clock_us();
    uint64_t first = __builtin_ia32_rdtsc();
    usleep(CALIBRATION_US);
    return (__builtin_ia32_rdtsc() - first) * 1000 / (uint64_t)(clock_us() - began);
#else
    return 0;
#endif
}

static const char *kernel_arguments(Machine *machine)
{
    /* A restart ends QEMU, and a panic restarts at once. */
    const char *usual = "console=ttyS0 quiet loglevel=2 panic=-1 reboot=t no_timer_check";
    const char *clock = "";
    if (machine->emulates)
        clock = arena_format(&machine->monitor.arena, "tsc=reliable tsc_early_khz=%" PRIu64, counter_khz());
    return arena_format(&machine->monitor.arena, "%s %s -- --machine", usual, clock);
}

static void add_words(Arena *arena, Strings *argv, const char *words)
{
    strings_extend(arena, argv, strings_split(arena, words, " ").items);
}

static Strings describe(Machine *machine, bool boots)
{
    Arena *arena = &machine->monitor.arena;
    Strings argv = {0};
    strings_add(arena, &argv, machine->qemu);
    add_words(arena, &argv, "-nodefaults -no-user-config -display none -no-reboot -kernel " KERNEL_FILE);
    add_words(arena, &argv, machine->emulates ? "-accel tcg,tb-size=128 -cpu max" : "-accel kvm -cpu host");
    add_words(arena, &argv,
              arena_format(arena, "-M microvm,memory-backend=memory -smp %u -m %" PRIu64 "B", machine->processors,
                           machine->memory));
    add_words(arena, &argv,
              arena_format(arena,
                           "-object memory-backend-file,id=memory,share=on,mem-path=/proc/self/fd/" MEMORY_FD
                           ",size=%" PRIu64,
                           machine->memory));
    add_words(arena, &argv, "-global virtio-mmio.force-legacy=false -serial file:/proc/self/fd/2");
    add_words(arena, &argv, "-chardev socket,id=commands,fd=" COMMANDS_FD " -mon commands,mode=control");
    add_words(arena, &argv, "-chardev stdio,id=stream,signal=off");
    add_words(arena, &argv, "-device virtio-serial-device,max_ports=2 -device virtserialport,chardev=stream");
    EACH_STRING(tag, ((const char *const[]){MACHINE_ROOT, MACHINE_LIVE, NULL}))
        add_words(
            arena, &argv,
            arena_format(arena, "-fsdev " SHARE "%s -device virtio-9p-device,fsdev=%s,mount_tag=%s", *tag, *tag, *tag));
    if (machine->is_online)
        add_words(arena, &argv, "-netdev user,id=network,ipv6=off -device virtio-net-device,netdev=network");
    if (boots)
        strings_extend(arena, &argv,
                       (const char *const[]){"-initrd", INITRD_FILE, "-append", kernel_arguments(machine), NULL});
    else
        add_words(arena, &argv, "-incoming defer");
    return argv;
}

int qemu_start(Machine *machine, int memory, bool boots, SandboxError *error)
{
    Program *program = &machine->monitor.program;
    int ends[2];
    if (system_socket_pair(ends) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a socket for QEMU");
    machine->commands = ends[0];
    machine->descriptors = (SandboxWarmStart){.fds = {memory, ends[1]}, .directory = ""};
    program->name = "QEMU";
    program->argv = describe(machine, boots).items;
    program->descriptors = &machine->descriptors;
    if (arena_check(&machine->monitor.arena, error) < 0)
        return -1;
    return program_start(program, error);
}

void qemu_end(Machine *machine)
{
    program_end(&machine->monitor.program);
    close_fd(&machine->commands);
    close_fd(&machine->descriptors.fds[1]);
    buffer_free(&machine->replies);
}

static int fail_as_lost(const Machine *machine, SandboxError *error)
{
    cordon_fail(error, CORDON_E_LOST, 0, "QEMU does not answer");
    program_explain(&machine->monitor.program, error);
    return -1;
}

static cJSON *read_message(Machine *machine, SandboxError *error)
{
    Buffer *replies = &machine->replies;
    const char *end;
    while (!(end = strchr(buffer_text(replies), '\n'))) {
        struct pollfd events[] = {{machine->commands, POLLIN}, {machine->monitor.program.ended[0], POLLIN}};
        char *room = buffer_reserve(replies, READ_CHUNK);
        ssize_t size = 0;
        if (room && replies->size < LONGEST_REPLY && RETRY(poll(events, COUNT(events), REPLY_TIMEOUT_MS)) > 0)
            size = recv(machine->commands, room, READ_CHUNK, MSG_DONTWAIT);
        if (size <= 0) {
            fail_as_lost(machine, error);
            return NULL;
        }
        buffer_commit(replies, (size_t)size);
    }
    size_t size = (size_t)(end + 1 - replies->data);
    cJSON *message = message_parse(replies->data, size, error);
    replies->size -= size;
    memmove(replies->data, replies->data + size, replies->size + 1);
    return message;
}

static int send_command(const Machine *machine, const char *line, int fd)
{
    return wire_send_bytes(machine->commands, line, strlen(line), &fd, 1);
}

/* `fd` goes along, unless it is -1. Returns the answer. Events, and the greeting, are passed over. */
static cJSON *ask(Machine *machine, const char *command, const char *arguments, int fd, SandboxError *error)
{
    const char *line =
        arena_format(&machine->monitor.arena, "{\"execute\": \"%s\", \"arguments\": {%s}}\n", command, arguments);
    if (send_command(machine, line, fd) < 0) {
        fail_as_lost(machine, error);
        return NULL;
    }
    for (;;) {
        AUTO_JSON cJSON *message = read_message(machine, error);
        if (!message)
            return NULL;
        const char *complaint = json_text(json_member(message, "error"), "desc");
        if (complaint) {
            cordon_fail(error, CORDON_E_SETUP, 0, "QEMU refused `%s`: %s", command, complaint);
            return NULL;
        }
        if (json_member(message, "return"))
            return cJSON_DetachItemFromObjectCaseSensitive(message, "return");
    }
}

static int tell(Machine *machine, const char *command, const char *arguments, int fd, SandboxError *error)
{
    AUTO_JSON cJSON *answer = ask(machine, command, arguments, fd, error);
    return answer ? 0 : -1;
}

/* `command` is `migrate` or `migrate-incoming`. */
static int migrate(Machine *machine, const char *command, int file, SandboxError *error)
{
    const char *without_memory = "\"capabilities\": [{\"capability\": \"x-ignore-shared\", \"state\": true}]";
    if (tell(machine, "migrate-set-capabilities", without_memory, -1, error) < 0 ||
        tell(machine, "getfd", "\"fdname\": \"state\"", file, error) < 0 ||
        tell(machine, command, "\"uri\": \"fd:state\"", -1, error) < 0)
        return -1;
    int64_t deadline = deadline_after(REPLY_TIMEOUT_MS);
    while (clock_us() < deadline) {
        AUTO_JSON cJSON *progress = ask(machine, "query-migrate", "", -1, error);
        if (!progress)
            return -1;
        if (text_equal(json_text(progress, "status"), "completed"))
            return 0;
        if (text_equal(json_text(progress, "status"), "failed"))
            break;
        usleep(AGAIN_US);
    }
    return cordon_fail(error, CORDON_E_SETUP, 0, "QEMU could not move the state of the machine");
}

int qemu_save(Machine *machine, int file, SandboxError *error)
{
    if (tell(machine, "qmp_capabilities", "", -1, error) < 0 || tell(machine, "stop", "", -1, error) < 0)
        return -1;
    return migrate(machine, "migrate", file, error);
}

int qemu_restore(Machine *machine, int file, SandboxError *error)
{
    if (tell(machine, "qmp_capabilities", "", -1, error) < 0 || migrate(machine, "migrate-incoming", file, error) < 0)
        return -1;
    return tell(machine, "cont", "", -1, error);
}
