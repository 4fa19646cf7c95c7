/* Messages with descriptors. Linux only. */
#include "process/wire.h"
#include "base/io.h"

#include <string.h>
#include <sys/socket.h>

typedef union Rights {
    struct cmsghdr header;
    char room[CMSG_SPACE(WIRE_MOST_FDS * sizeof(int))];
} Rights;

int wire_send(int socket, WireMessage message, const int *fds, size_t fd_count)
{
    return wire_send_bytes(socket, &message, sizeof message, fds, fd_count);
}

int wire_send_bytes(int socket, const void *data, size_t data_size, const int *fds, size_t fd_count)
{
    Rights rights = {.room = {0}};
    struct msghdr packet = {.msg_iov = &(struct iovec){(void *)data, data_size}, .msg_iovlen = 1};
    size_t size = 0;
    for (size_t i = 0; i < fd_count; i++) {
        if (fds[i] >= 0) {
            memcpy(CMSG_DATA(&rights.header) + size, &fds[i], sizeof(int));
            size += sizeof(int);
        }
    }
    if (size) {
        rights.header.cmsg_len = CMSG_LEN(size);
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        packet.msg_control = &rights;
        packet.msg_controllen = CMSG_SPACE(size);
    }
    /* A message this small goes whole or not at all, so threads can share a socket. */
    if (RETRY(sendmsg(socket, &packet, MSG_NOSIGNAL)) < 0)
        return -1;
    return 0;
}

/* Returns how many descriptors came, and copies them to `fds`. */
static size_t unpack_descriptors(struct msghdr *packet, int fds[static WIRE_MOST_FDS])
{
    const struct cmsghdr *header = CMSG_FIRSTHDR(packet);
    if (!header || header->cmsg_type != SCM_RIGHTS)
        return 0;
    size_t size = header->cmsg_len - CMSG_LEN(0);
    memcpy(fds, CMSG_DATA(header), size);
    return size / sizeof(int);
}

int wire_receive(int socket, WireMessage *message, int *fds, size_t fd_count)
{
    for (size_t i = 0; i < fd_count; i++)
        fds[i] = -1;
    Rights rights;
    struct msghdr packet = {.msg_iov = &(struct iovec){message, sizeof *message},
                            .msg_iovlen = 1,
                            .msg_control = &rights,
                            .msg_controllen = CMSG_LEN(WIRE_MOST_FDS * sizeof(int))};
    ssize_t size = RETRY(recvmsg(socket, &packet, MSG_CMSG_CLOEXEC));
    if (size == 0)
        errno = EPIPE;
    if (size <= 0)
        return -1;

    int cause = 0;
    if (packet.msg_flags & MSG_CTRUNC)
        cause = EMFILE;
    else if (size != (ssize_t)sizeof *message)
        cause = EPROTO;
    int received[WIRE_MOST_FDS];
    size_t count = unpack_descriptors(&packet, received);
    for (size_t i = 0; i < count; i++) {
        if (!cause && i < fd_count)
            fds[i] = received[i];
        else
            close(received[i]);
    }
    if (!cause)
        return 0;
    errno = cause;
    return -1;
}

int wire_write(int socket, const void *data, size_t size)
{
    for (const char *at = data; size;) {
        ssize_t done = RETRY(send(socket, at, size, MSG_NOSIGNAL));
        if (done < 0)
            return -1;
        at += done;
        size -= (size_t)done;
    }
    return 0;
}
