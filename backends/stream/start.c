/* Sets up a sandbox behind a stream, and serves the operations on it as a whole. */
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "stream/carrier.h"

#include <string.h>

static void add_text(Arena *arena, StreamPlan *plan, const char *path, const char *text)
{
    LIST_ADD(arena, &plan->files, (StreamFile){path, text, strlen(text)});
}

void stream_plan_etc(Arena *arena, StreamPlan *plan, const SandboxSetup *setup)
{
    const SandboxSpec *spec = setup->spec;
    add_text(arena, plan, "/etc/passwd",
             client_users(arena, spec, plan->uid, plan->gid, setup->facts->home, "/bin/sh"));
    add_text(arena, plan, "/etc/group", client_groups(arena, spec, plan->gid));
    if (spec->network != CORDON_NETWORK_ALL)
        add_text(arena, plan, "/etc/hosts", CLIENT_HOSTS);
    for (const SandboxFile *file = spec->files; file < spec->files + spec->file_count; file++)
        LIST_ADD(arena, &plan->files, (StreamFile){path_join(arena, "/etc", file->name), file->data, file->size});
}

int stream_send_setup(Stream *stream, const SandboxSpec *spec, SandboxFacts *facts, const GuestSetup *guest,
                      SandboxError *error)
{
    AUTO_BUFFER Buffer payload = {0};
    setup_encode(&payload, guest);
    if (buffer_check(&payload, error) < 0)
        return -1;
    if (payload.size > LARGEST_REQUEST - sizeof(WireMessage))
        return cordon_fail(error, CORDON_E_LIMIT, E2BIG, "send the sandbox's files");
    WireMessage message = {.type = WIRE_SETUP, .payload_size = payload.size, .memory = guest->watched_memory};
    stream_tell(stream, CONTROL_CHANNEL, message, payload.data);
    Call call = {.stream = stream, .answers = stream->control};
    if (call_await(&call, &message, &payload, CORDON_E_SETUP, error) < 0)
        return cordon_fail_within(error, "start the sandbox");
    stream->spec = spec;
    facts->relay = &stream_relay;
    facts->socket_context = stream;
    return 0;
}

int stream_start(Stream *stream, const SandboxSetup *setup, const StreamPlan *plan, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    GuestSetup guest = {
        .flags = GUEST_FURNISHES, .uid = plan->uid, .gid = plan->gid, .workspace = setup->facts->workspace};
    if (plan->flags & STREAM_BECOME_USER)
        guest.flags |= GUEST_BECOMES_USER;
    if (plan->flags & STREAM_CLOSE_NETWORK)
        guest.flags |= GUEST_LOOPBACK;
    /* The guest allows for its own threads, but not for the bridge's. */
    if (plan->processes)
        guest.pids = plan->processes + 1;
    if (plan->uid == 0 && text_equal(setup->spec->user, "root"))
        guest.flags |= GUEST_AS_ROOT;
    if (plan->flags & STREAM_WATCH_MEMORY)
        guest.watched_memory = setup->spec->memory;
    for (const StreamFile *file = plan->files.items; file < plan->files.items + plan->files.count; file++)
        LIST_ADD(&arena, &guest.plan, (MountStep){MOUNT_FILE, 0, file->data, file->path, file->size});
    if (arena_check(&arena, error) < 0)
        return -1;
    return stream_send_setup(stream, setup->spec, setup->facts, &guest, error);
}

static int ask(Stream *stream, WireMessage *message, Buffer *payload, SandboxError *error)
{
    AUTO(call_end) Call call = CALL_NONE;
    if (call_begin(&call, stream, *message, NULL, NULL, error) < 0)
        return -1;
    if (call_await(&call, message, payload, CORDON_E_SETUP, error) < 0)
        return -1;
    call.is_settled = true;
    return 0;
}

static int serve_listening(Stream *stream, char **reply, SandboxError *error)
{
    AUTO_BUFFER Buffer ipv4 = {0};
    AUTO_BUFFER Buffer ipv6 = {0};
    if (ask(stream, &(WireMessage){WIRE_SOCKET_TABLE, .code = 4}, &ipv4, error) < 0 ||
        ask(stream, &(WireMessage){WIRE_SOCKET_TABLE, .code = 6}, &ipv6, error) < 0)
        return -1;
    if (client_report_listening(buffer_text(&ipv4), buffer_text(&ipv6), reply, error) < 0)
        return -1;
    return 1;
}

int stream_control(Stream *stream, const char *operation, char **reply, SandboxError *error)
{
    int type = client_request_for(operation);
    if (!type)
        return 0;
    if (type == WIRE_SOCKET_TABLE)
        return serve_listening(stream, reply, error);
    WireMessage message = {type};
    AUTO_BUFFER Buffer unwanted = {0};
    if (ask(stream, &message, &unwanted, error) < 0)
        return -1;
    client_follow_pause(&stream->clock, type);
    if (type == WIRE_USAGE && client_report_usage(&message, reply, error) < 0)
        return -1;
    return 1;
}
