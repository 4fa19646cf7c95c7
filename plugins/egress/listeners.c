/* The listeners, and the thread that accepts on them. */
#include "base/error.h"
#include "base/io.h"
#include "base/system.h"
#include "egress/egress.h"

#include <poll.h>
#include <sys/param.h>

enum { PAUSE_MS = 10, MOST_AT_CLOSE = 4096 };
enum { MOST_DESCRIPTORS = 1 << 20, USUAL_DESCRIPTORS = 256 };
/* Places in the array that is polled. */
enum { STOP, WAKE, STUB, FIRST_LISTENER };

size_t descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return USUAL_DESCRIPTORS;
    return MIN(limit.rlim_cur, MOST_DESCRIPTORS);
}

int listeners_add(Egress *egress, Listener listener, SandboxError *error)
{
    buffer_add(&egress->listeners, &listener, sizeof listener);
    if (!egress->listeners.failed)
        return 0;
    close(listener.fd);
    return fail_memory(error);
}

int listeners_check_loop(const Egress *egress, ListenerKind other, uint32_t port, SandboxError *error)
{
    for (size_t i = 0; i < listeners_count(egress); i++) {
        const Listener *listener = listener_at(egress, i);
        if (listener->kind == other && listener->to.port == port && host_is_local(listener->to.name))
            return cordon_fail(error, CORDON_E_CONFIG, 0,
                               "port %u inside cannot both be published and lead to this machine's own; drop --publish "
                               "or --allow-host localhost:%u",
                               port, port);
    }
    return 0;
}

int listeners_publish(Egress *egress, const cJSON *entry, SandboxError *error)
{
    uint32_t outer = (uint32_t)json_member(entry, "host_port")->valueint;
    SandboxHost inner = {"localhost", (uint32_t)json_member(entry, "port")->valueint};
    if (listeners_check_loop(egress, LISTENER_HOST, inner.port, error) < 0)
        return -1;
    Endpoint endpoint;
    endpoint_parse("127.0.0.1", outer, &endpoint);
    AUTO_FD int fd = socket_new(AF_INET);
    if (fd < 0 || socket_listen(fd, &endpoint) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "--publish: listen on 127.0.0.1:%u", outer);
    return listeners_add(egress, (Listener){.fd = take_fd(&fd), .kind = LISTENER_PUBLISH, .to = inner}, error);
}

static bool accept_one(Egress *egress, Listener *listener)
{
    int client;
    if (listener->kind == LISTENER_HOST)
        client = inside_accept(egress->setup->facts, listener->fd);
    else
        client = socket_accept(listener->fd);
    if (client < 0) {
        /* Short of descriptors or memory, the connection stays queued, and would wake this thread at once. */
        if (errno != EAGAIN && errno != ECONNABORTED)
            poll(NULL, 0, PAUSE_MS);
        return false;
    }
    listener->used = clock_us();
    connection_start(egress, listener, client);
    return true;
}

/* Fills `room` with what to wait for. Returns how many those are, or 0 if memory ran out. */
static size_t list_descriptors(Egress *egress, Buffer *room)
{
    HOLD(&egress->listeners_lock);
    size_t count = FIRST_LISTENER + listeners_count(egress);
    struct pollfd *fds = (struct pollfd *)buffer_reserve(room, count * sizeof *fds);
    if (!fds)
        return 0;
    fds[STOP] = (struct pollfd){egress->stop[0], POLLIN};
    fds[WAKE] = (struct pollfd){egress->wake[0], POLLIN};
    fds[STUB] = (struct pollfd){egress->stub, POLLIN};
    for (size_t i = FIRST_LISTENER; i < count; i++)
        fds[i] = (struct pollfd){listener_at(egress, i - FIRST_LISTENER)->fd, POLLIN};
    return count;
}

/* Returns false once the sandbox is closing. */
static bool serve_ready(Egress *egress, const struct pollfd *fds)
{
    HOLD(&egress->listeners_lock);
    /* Then `fds` may no longer match the list. */
    if (egress->listeners_changed) {
        char byte;
        io_read_exactly(egress->wake[0], &byte, 1);
        egress->listeners_changed = false;
        return true;
    }
    bool stopping = fds[STOP].revents;
    /* At the end, a client that has already gone may still have its bytes in the queue. */
    int most = stopping ? MOST_AT_CLOSE : 1;
    for (size_t i = 0; i < listeners_count(egress); i++) {
        if (!fds[FIRST_LISTENER + i].revents)
            continue;
        for (int accepted = 0; accepted < most; accepted++)
            if (!accept_one(egress, listener_at(egress, i)))
                break;
    }
    if (fds[STUB].revents && !stopping)
        names_answer(egress);
    return !stopping;
}

static void *serve_listeners(void *context)
{
    Egress *egress = context;
    AUTO_BUFFER Buffer room = {0};
    for (;;) {
        size_t count = list_descriptors(egress, &room);
        /* Clients wait in the listeners' queues until there is memory again. */
        if (!count) {
            buffer_free(&room);
            if (io_wait(egress->stop[0], POLLIN, deadline_after(PAUSE_MS)) > 0)
                return NULL;
            continue;
        }
        struct pollfd *fds = (struct pollfd *)room.data;
        if (poll(fds, count, -1) < 0)
            poll(NULL, 0, PAUSE_MS);
        if (!serve_ready(egress, fds))
            return NULL;
    }
}

void listeners_wake(Egress *egress)
{
    if (egress->listeners_changed)
        return;
    egress->listeners_changed = true;
    io_write_all(egress->wake[1], "", 1);
}

void listeners_truncate(Egress *egress, size_t count)
{
    for (size_t i = count; i < listeners_count(egress); i++) {
        const Listener *listener = listener_at(egress, i);
        /* A child that the host forked may hold a copy, which would keep a published port taken. */
        if (listener->kind == LISTENER_PUBLISH)
            shutdown(listener->fd, SHUT_RDWR);
        close(listener->fd);
    }
    egress->listeners.size = count * sizeof(Listener);
}

static void close_listeners(Egress *egress)
{
    listeners_truncate(egress, 0);
    buffer_free(&egress->listeners);
    close_fd(&egress->stub);
}

static int open_outward(Egress *egress, SandboxError *error)
{
    if (!egress->setup->facts->proxy_port)
        return names_open(egress, error);
    for (size_t i = 0; i < COUNT(egress->proxy_listeners); i++) {
        Listener listener = {.fd = take_fd(&egress->proxy_listeners[i]), .kind = LISTENER_PROXY};
        if (listener.fd >= 0 && listeners_add(egress, listener, error) < 0)
            return -1;
    }
    return 0;
}

static int open_listeners(Egress *egress, SandboxError *error)
{
    if (egress->carries && open_outward(egress, error) < 0)
        return -1;
    const cJSON *entry;
    cJSON_ArrayForEach(entry, egress->published)
        if (listeners_publish(egress, entry, error) < 0)
            return -1;
    if (system_pipe(egress->stop) < 0 || system_pipe(egress->wake) < 0 ||
        thread_start(&egress->listener_thread, serve_listeners, egress) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "start the thread that carries the sandbox's traffic");
    return 0;
}

static void close_pipes(Egress *egress)
{
    for (size_t end = 0; end < 2; end++) {
        close_fd(&egress->stop[end]);
        close_fd(&egress->wake[end]);
    }
}

int listeners_start(Egress *egress, SandboxError *error)
{
    if (open_listeners(egress, error) == 0)
        return 0;
    close_listeners(egress);
    close_pipes(egress);
    return -1;
}

void listeners_stop(Egress *egress)
{
    /* Either is enough, unless the write fails or a child that the host forked holds a copy. */
    io_write_all(egress->stop[1], "", 1);
    close_fd(&egress->stop[1]);
    offers_stop(egress);
    pthread_join(egress->listener_thread, NULL);
    close_listeners(egress);
    connections_end(egress);
    close_pipes(egress);
}
