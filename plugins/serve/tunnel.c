/* An upgraded connection, such as a WebSocket. It has a thread of its own, since under TLS the connection's thread is
 * what encrypts. */
#include "serve/http.h"
#include "util/io.h"

#include <string.h>

enum { CHUNK = 65536 };

typedef struct Tunnel {
    Box *box; /* a reference */
    Visit visit;
    struct MHD_UpgradeResponseHandle *handle;
    int fds[2];        /* the client's, which is the library's to close, and the server's */
    Buffer pending[2]; /* to be written to each */
} Tunnel;

static void free_tunnel(Tunnel *tunnel)
{
    close_fd(&tunnel->fds[1]);
    buffer_free(&tunnel->pending[0]);
    buffer_free(&tunnel->pending[1]);
    box_release(tunnel->box);
    free(tunnel);
}

/* Moves bytes toward `fds[to]`. Returns false once no more will go that way. */
static bool move(Tunnel *tunnel, int to)
{
    Buffer *pending = &tunnel->pending[to];
    if (!pending->size) {
        char *room = buffer_reserve(pending, CHUNK);
        ssize_t got = room ? RETRY(recv(tunnel->fds[!to], room, CHUNK, MSG_DONTWAIT)) : 0;
        if (got <= 0)
            return got < 0 && errno == EAGAIN;
        buffer_commit(pending, (size_t)got);
    }
    ssize_t put = RETRY(send(tunnel->fds[to], pending->data, pending->size, MSG_DONTWAIT));
    buffer_drop(pending, put < 0 ? 0 : (size_t)put);
    return put >= 0 || errno == EAGAIN;
}

static void *carry(void *context)
{
    Tunnel *tunnel = context;
    /* A client may half-close and read on, for as long as the server's patience lasts. */
    int64_t deadline = NEVER;
    for (bool open = true; open && !tunnel->box->ended && clock_us() < deadline;) {
        struct pollfd fds[2];
        for (int to = 0; to < 2; to++)
            fds[to] = tunnel->pending[to].size ? (struct pollfd){tunnel->fds[to], POLLOUT}
                                               : (struct pollfd){tunnel->fds[!to], POLLIN};
        fds[1].fd = deadline == NEVER ? fds[1].fd : -1;
        poll(fds, 2, TICK_MS);
        open = !fds[0].revents || move(tunnel, 0);
        if (fds[1].revents && !move(tunnel, 1)) {
            shutdown(tunnel->fds[1], SHUT_WR);
            deadline = deadline_after(tunnel->box->server->patience_ms);
        }
    }
    MHD_upgrade_action(tunnel->handle, MHD_UPGRADE_ACTION_CLOSE);
    box_leave(tunnel->box, &tunnel->visit);
    free_tunnel(tunnel);
    return NULL;
}

static void take_over(void *context, struct MHD_Connection *connection, void *request, const char *early, size_t size,
                      MHD_socket fd, struct MHD_UpgradeResponseHandle *handle)
{
    (void)connection, (void)request;
    Tunnel *tunnel = TAKE(((Call *)context)->tunnel);
    tunnel->handle = handle;
    tunnel->fds[0] = fd;
    buffer_add(&tunnel->pending[1], early, size);
    /* As a visit, it is closed before the server stops, which the library requires. */
    bool entered = box_enter(tunnel->box, &tunnel->visit, NULL) == 0;
    if (entered && start_detached(carry, tunnel, NULL) == 0)
        return;
    MHD_upgrade_action(handle, MHD_UPGRADE_ACTION_CLOSE);
    if (entered)
        box_leave(tunnel->box, &tunnel->visit);
    free_tunnel(tunnel);
}

int reply_tunnel(Call *call, int fd, const Buffer *early)
{
    Tunnel *tunnel = call->tunnel = malloc(sizeof *tunnel);
    if (!tunnel) {
        close(fd);
        return -1;
    }
    *tunnel = (Tunnel){box_hold(call->box), .fds = {-1, fd}};
    buffer_add(&tunnel->pending[0], early->data, early->size);
    call->status = 101;
    call->response = MHD_create_response_for_upgrade(take_over, call);
    return 0;
}

void tunnel_abandon(Call *call)
{
    if (call->tunnel)
        free_tunnel(TAKE(call->tunnel));
}
