/* Talks to the guest: sets it up, pauses it, and ends it. Nothing that it says is trusted. */
#include "linux/client.h"
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/system.h"
#include "linux/channel.h"

#include <poll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>

enum { SETUP_TIMEOUT_MS = 60000 };
/* This much of a payload fits in a socket that nobody reads yet. */
enum { EARLY_PAYLOAD = 32768 };
enum { LONGEST_TABLE = 1 << 20 };

const char *guest_program(Arena *arena, SandboxError *error)
{
    static const char here = 0;
    const char *plugin = path_of_object(arena, &here);
    /* A link to the plugin may stand alone in its directory. */
    if (plugin && path_link(arena, plugin))
        plugin = path_real(arena, plugin);
    const char *path = path_join(arena, path_parent(arena, plugin ? plugin : "/"), "cordon-guest");
    if (access(path, X_OK) == 0)
        return path;
    cordon_fail(error, CORDON_E_UNAVAILABLE, errno, "install Cordon again, for it needs '%s'", path);
    return NULL;
}

int guest_report_failure(int socket, const WireMessage *message, int code, SandboxError *error)
{
    char text[LONGEST_REPORT] = "";
    if (message->type != WIRE_FAILED)
        return cordon_fail(error, CORDON_E_LOST, EPROTO, "read the guest's answer");
    recv(socket, text, MIN(message->payload_size, sizeof text - 1), MSG_DONTWAIT);
    return client_fail_as_told(message, text, code, error);
}

/* A guest that gave up left its reason on the control socket. Every caller should see it, so it is only peeked at. */
int guest_report_loss(const Guest *guest, int code, SandboxError *error)
{
    int cause = errno;
    struct {
        WireMessage message;
        char text[LONGEST_REPORT];
    } last = {0};
    ssize_t size = recv(guest->control, &last, sizeof last - 1, MSG_PEEK | MSG_DONTWAIT);
    if (size > (ssize_t)sizeof last.message && last.message.type == WIRE_FAILED)
        return client_fail_as_told(&last.message, last.text, code, error);
    if (cause == EPIPE || cause == ECONNRESET)
        return cordon_fail(error, code, 0, "the sandbox has ended");
    return cordon_fail(error, CORDON_E_SETUP, cause, "talk to the sandbox");
}

int guest_send_setup(Guest *guest, const GuestSetup *setup, const int *mounts, SandboxError *error)
{
    guest->under_landlock = setup->landlock != 0;
    guest->runs_monitors = setup->flags & GUEST_MAKES_VIEW;
    /* In one write, which wakes the guest once. */
    AUTO_BUFFER Buffer packet = {0};
    WireMessage message = {WIRE_SETUP};
    buffer_add(&packet, &message, sizeof message);
    setup_encode(&packet, setup);
    if (packet.failed)
        return fail_memory(error);
    message.payload_size = packet.size - sizeof message;
    memcpy(packet.data, &message, sizeof message);
    if (wire_write(guest->control, packet.data, packet.size) < 0)
        return guest_report_loss(guest, CORDON_E_SETUP, error);
    for (size_t i = 0; i < setup->plan.count; i++) {
        if (!(setup->plan.items[i].flags & MOUNT_DETACHED))
            continue;
        if (wire_send(guest->control, (WireMessage){WIRE_MOUNT}, &mounts[i], 1) < 0)
            return guest_report_loss(guest, CORDON_E_SETUP, error);
    }
    return 0;
}

int guest_send_limits(Guest *guest, const int *joins, size_t count, bool each, uint64_t watched_memory,
                      SandboxError *error)
{
    WireMessage message = {.type = WIRE_LIMITS, .flags = each ? WIRE_JOIN_EACH : 0, .memory = watched_memory};
    if (wire_send(guest->control, message, joins, count) < 0)
        return guest_report_loss(guest, CORDON_E_SETUP, error);
    return 0;
}

/* Waits for READY, and gives the descriptor that it carries, or -1, in `fd`. */
static int await_ready(const Guest *guest, int socket, WireMessage *answer, int *fd, SandboxError *error)
{
    if (io_wait(socket, POLLIN, deadline_after(SETUP_TIMEOUT_MS)) == 0)
        return cordon_fail(error, CORDON_E_LOST, 0, "the sandbox does not answer");
    if (wire_receive(socket, answer, fd, 1) < 0)
        return guest_report_loss(guest, CORDON_E_LOST, error);
    if (answer->type != WIRE_READY)
        return guest_report_failure(socket, answer, CORDON_E_SETUP, error);
    return 0;
}

/* Returns the descriptor that READY carries, which must be of that type. */
static int await_descriptor(const Guest *guest, int socket, mode_t type, SandboxError *error)
{
    AUTO_FD int fd = -1;
    WireMessage answer = {0};
    if (await_ready(guest, socket, &answer, &fd, error) < 0)
        return -1;
    struct stat status;
    if (fstat(fd, &status) < 0 || (status.st_mode & S_IFMT) != type)
        return cordon_fail(error, CORDON_E_LOST, EPROTO, "read the guest's answer");
    return take_fd(&fd);
}

/* Each request has a channel of its own, so threads need no lock. A small payload is there before the guest wakes.
 * `fds` go along with a command, and may be NULL. */
int guest_open_channel(const Guest *guest, WireMessage message, const char *payload, const int fds[2],
                       SandboxError *error)
{
    int ends[2];
    if (system_socket_pair(ends) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a channel to the sandbox");
    AUTO_FD int channel = ends[0];
    AUTO_FD int guest_end = ends[1];
    size_t early = MIN(message.payload_size, EARLY_PAYLOAD);
    int sent[] = {guest_end, -1, -1};
    if (fds)
        memcpy(sent + 1, fds, 2 * sizeof *fds);
    if (wire_write(channel, payload, early) < 0 || wire_send(guest->control, message, sent, COUNT(sent)) < 0)
        return guest_report_loss(guest, CORDON_E_LOST, error);
    close_fd(&guest_end);
    if (message.payload_size > early && wire_write(channel, payload + early, message.payload_size - early) < 0)
        return guest_report_loss(guest, CORDON_E_LOST, error);
    return take_fd(&channel);
}

static int make_socket(void *context, int domain, int type, SandboxError *error)
{
    WireMessage request = {.type = WIRE_SOCKET, .code = domain, .detail = type};
    AUTO_FD int channel = guest_open_channel(context, request, NULL, NULL, error);
    if (channel < 0)
        return -1;
    return await_descriptor(context, channel, S_IFSOCK, error);
}

int guest_await(Guest *guest, SandboxFacts *facts, SandboxError *error)
{
    if (guest->spec && guest->spec->dry_run == CORDON_DRY_OVERLAY) {
        guest->overlay = await_descriptor(guest, guest->control, S_IFDIR, error);
        if (guest->overlay < 0)
            return -1;
        facts->overlay_fd = guest->overlay;
    }
    guest->workspace = await_descriptor(guest, guest->control, S_IFDIR, error);
    if (guest->workspace < 0)
        return -1;
    facts->workspace_fd = guest->workspace;
    facts->make_socket = make_socket;
    facts->socket_context = guest;
    return 0;
}

static int read_socket_table(Guest *guest, int version, Buffer *text, SandboxError *error)
{
    AUTO_FD int channel =
        guest_open_channel(guest, (WireMessage){WIRE_SOCKET_TABLE, .code = version}, NULL, NULL, error);
    if (channel < 0)
        return -1;
    AUTO_FD int table = await_descriptor(guest, channel, S_IFREG, error);
    if (table < 0)
        return -1;
    /* Listeners come first, so a table that is too long to read whole loses none. */
    io_read_all(table, text, LONGEST_TABLE);
    return 0;
}

static int serve_listening(Guest *guest, char **reply, SandboxError *error)
{
    AUTO_BUFFER Buffer ipv4 = {0};
    AUTO_BUFFER Buffer ipv6 = {0};
    if (read_socket_table(guest, 4, &ipv4, error) < 0)
        return -1;
    read_socket_table(guest, 6, &ipv6, &(SandboxError){0}); /* the kernel may have none */
    if (client_report_listening(buffer_text(&ipv4), buffer_text(&ipv6), reply, error) < 0)
        return -1;
    return 1;
}

int guest_control(Guest *guest, const char *operation, char **reply, SandboxError *error)
{
    WireMessage request = {client_request_for(operation)};
    if (request.type == WIRE_SOCKET_TABLE)
        return serve_listening(guest, reply, error);
    if (!request.type)
        return 0;
    if (request.type != WIRE_RESUME)
        guest_end_standby(guest);
    AUTO_FD int channel = guest_open_channel(guest, request, NULL, NULL, error);
    AUTO_FD int unwanted = -1;
    WireMessage answer = {0};
    if (channel < 0 || await_ready(guest, channel, &answer, &unwanted, error) < 0)
        return -1;
    client_follow_pause(&guest->clock, request.type);
    if (request.type == WIRE_USAGE && client_report_usage(&answer, reply, error) < 0)
        return -1;
    return 1;
}

bool guest_leave(Guest *guest)
{
    close_fd(&guest->workspace);
    close_fd(&guest->overlay);
    /* The usual case, which is spared a round trip. */
    if (guest->has_run && guest->unsettled == 0)
        return true;
    if (wire_send(guest->control, (WireMessage){WIRE_LEAVE}, NULL, 0) < 0)
        return false;
    if (io_wait(guest->control, POLLIN, deadline_after(ANSWER_TIMEOUT_MS)) <= 0)
        return false;
    WireMessage answer = {0};
    return wire_receive(guest->control, &answer, NULL, 0) == 0 && answer.type == WIRE_LEAVE;
}

void guest_close(Guest *guest)
{
    running_close(&guest->standby.running);
    buffer_free(&guest->standby.command);
    close_fd(&guest->workspace);
    io_hang_up(&guest->control);
}
