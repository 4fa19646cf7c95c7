/* An upgraded connection, such as a WebSocket, carried on the connection's own thread. Under TLS it uses the session
 * directly: libmicrohttpd 0.9.75 would forward it a few bytes at a time. */
#include "base/io.h"
#include "serve/http.h"

#include <gnutls/gnutls.h>

enum { CHUNK = 65536, CLIENT = 0, INSIDE = 1 };

typedef struct End {
    int fd;
    gnutls_session_t tls; /* or NULL */
    Buffer pending;       /* to be written to it */
} End;

static ssize_t as_system_call(ssize_t result)
{
    errno = result == GNUTLS_E_AGAIN || result == GNUTLS_E_INTERRUPTED ? EAGAIN : ECONNRESET;
    if (result < 0)
        return -1;
    return result;
}

static ssize_t receive(const End *from, char room[static CHUNK])
{
    if (from->tls)
        return as_system_call(gnutls_record_recv(from->tls, room, CHUNK));
    return RETRY(recv(from->fd, room, CHUNK, MSG_DONTWAIT));
}

static ssize_t send_pending(const End *to)
{
    if (to->tls)
        return as_system_call(gnutls_record_send(to->tls, to->pending.data, to->pending.size));
    return RETRY(send(to->fd, to->pending.data, to->pending.size, MSG_DONTWAIT));
}

/* What must be ready before more can go that way. */
static struct pollfd awaited(const End *from, const End *to)
{
    if (to->pending.size)
        return (struct pollfd){.fd = to->fd, .events = POLLOUT};
    return (struct pollfd){.fd = from->fd, .events = POLLIN};
}

/* Returns false once no more will go that way. */
static bool move(const End *from, End *to)
{
    Buffer *pending = &to->pending;
    if (!pending->size) {
        char *room = buffer_reserve(pending, CHUNK);
        if (!room)
            return false;
        ssize_t got = receive(from, room);
        if (got <= 0)
            return got < 0 && errno == EAGAIN;
        buffer_commit(pending, (size_t)got);
    }
    ssize_t put = send_pending(to);
    if (put > 0)
        buffer_drop(pending, (size_t)put);
    return put >= 0 || errno == EAGAIN;
}

static bool is_cut(const Call *call)
{
    return call->box ? call->box->ended : call->server->stopping;
}

static void carry(const Call *call, End ends[2])
{
    /* A client may half-close and read on, until the client timeout passes. */
    int64_t deadline = NEVER;
    for (bool open = true; open && !is_cut(call) && clock_us() < deadline;) {
        struct pollfd toward[] = {
            [CLIENT] = awaited(&ends[INSIDE], &ends[CLIENT]), [INSIDE] = awaited(&ends[CLIENT], &ends[INSIDE])};
        if (deadline != NEVER)
            toward[INSIDE].fd = -1;
        poll(toward, 2, TICK_MS);
        open = !toward[CLIENT].revents || move(&ends[INSIDE], &ends[CLIENT]);
        if (toward[INSIDE].revents && !move(&ends[CLIENT], &ends[INSIDE])) {
            shutdown(ends[INSIDE].fd, SHUT_WR);
            deadline = deadline_after(call->server->client_timeout_ms);
        }
    }
}

/* One that goes to another replica visits no box here. */
static void count_tunnel(Server *server, int change)
{
    HOLD(&server->lock);
    server->tunnel_count += change;
}

static void take_over(void *inside, struct MHD_Connection *connection, void *request, const char *early, size_t size,
                      MHD_socket fd, struct MHD_UpgradeResponseHandle *handle)
{
    (void)fd;
    Call *call = request;
    End ends[] = {{call->client->fd, .pending = call->out}, {*(const int *)inside}};
    call->out = (Buffer){0};
    if (call->server->certificate)
        ends[CLIENT].tls = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session;
    buffer_add(&ends[INSIDE].pending, early, size);
    /* As a visit, it is closed before the server stops, which the library requires. */
    AUTO_VISIT Visit visit = {.kind = VISIT_LASTING};
    if (!call->box)
        count_tunnel(call->server, 1);
    if (!call->box || box_enter(call->box, &visit, NULL) == 0)
        carry(call, ends);
    buffer_free(&ends[CLIENT].pending);
    buffer_free(&ends[INSIDE].pending);
    MHD_upgrade_action(handle, MHD_UPGRADE_ACTION_CLOSE);
    if (!call->box)
        count_tunnel(call->server, -1);
}

int reply_tunnel(Call *call, int *fd)
{
    call->status = 101;
    call->response = MHD_create_response_for_upgrade(take_over, fd);
    return 0;
}
