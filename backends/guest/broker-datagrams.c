/* UDP in a network that closed-network.c keeps to loopback. A command's socket binds, connects and receives as ever,
 * but it is shut for sending, and has a locked filter that drops what comes from other devices. Nothing undoes either.
 * The broker sends for it, from a twin socket with the same port.
 *
 * A filter sees only a descriptor's number. So these sockets get high numbers, and calls on low ones cost nothing. */
#include "base/io.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/tree.h"
#include "guest/guest.h"
#include "guest/kernel.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/xattr.h>

enum { MOST_UNBOUND = 256, FREE_NUMBERS_BELOW = 64, LARGEST_DATAGRAM = 65535, MOST_PIECES = 1024, MOST_MESSAGES = 64 };
enum { LARGEST_TABLE = 16 << 20, NO_SUCH_DEVICE = INT_MAX };

/* Copies of the sockets that have no port yet, since their first send must give them one. */
static struct {
    int fds[MOST_UNBOUND];
    size_t count;
} unbound;

/* A command's socket. A peer with port 0 is none. */
typedef struct Sender {
    struct sockaddr_in own, peer;
    int process;
} Sender;

/* As the kernel lays out mmsghdr, which starts with a msghdr, and iovec. */
typedef struct Message {
    uint64_t name;
    uint32_t name_size, padding;
    uint64_t pieces, piece_count, control, control_size, flags;
    uint32_t sent, more_padding;
} Message;

typedef struct Piece {
    uint64_t address, size;
} Piece;

static int refuse(int cause)
{
    errno = cause;
    return -1;
}

static void forget(size_t index)
{
    close(unbound.fds[index]);
    unbound.count--;
    memmove(unbound.fds + index, unbound.fds + index + 1, (unbound.count - index) * sizeof *unbound.fds);
}

/* A copy would hold the port after the command has closed its own. */
static void forget_bound(void)
{
    for (size_t i = unbound.count; i-- > 0;) {
        struct sockaddr_in own = {0};
        if (getsockname(unbound.fds[i], (struct sockaddr *)&own, &(socklen_t){sizeof own}) < 0 || own.sin_port)
            forget(i);
    }
}

/* Other threads take the lowest free numbers meanwhile, so many are left below this one. -1 if none can be found. */
static int choose_number(int process)
{
    AUTO_DIR DIR *listing = tree_list(process, "fd");
    if (!listing)
        return -1;
    int open_count = 0;
    while (tree_next(listing))
        open_count++;
    for (int number = MAX(FIRST_DATAGRAM_FD, open_count + FREE_NUMBERS_BELOW);; number++) {
        char name[16];
        struct stat status;
        snprintf(name, sizeof name, "%d", number);
        if (fstatat(dirfd(listing), name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            return errno == ENOENT ? number : -1;
    }
}

static int confine_socket(int fd)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_IFINDEX),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, LOOPBACK_INDEX, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog filter = {COUNT(steps), steps};
    if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) < 0)
        return -1;
    /* It takes effect, though it says that the socket is not connected. */
    if (shutdown(fd, SHUT_WR) < 0 && errno != ENOTCONN)
        return -1;
    return socket_set(fd, SOL_SOCKET, SO_LOCK_FILTER, 1);
}

int broker_give_datagram_socket(const struct seccomp_notif *call, int process, int fd)
{
    if (confine_socket(fd) < 0)
        return -1;
    forget_bound();
    if (unbound.count == MOST_UNBOUND)
        forget(0);
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return -1;
    unbound.fds[unbound.count++] = copy;
    int flags = (int)call->data.args[1];
    int verdict = broker_give_at(call, fd, flags, choose_number(process));
    /* That number is past the command's limit. */
    if (verdict < 0 && errno == EBADF)
        return broker_give(call, fd, flags);
    return verdict;
}

static void give_a_port(ino_t inode)
{
    const struct sockaddr_in any = {AF_INET};
    for (size_t i = 0; i < unbound.count; i++) {
        struct stat status;
        /* This fails if the command has bound it. */
        if (fstat(unbound.fds[i], &status) == 0 && status.st_ino == inode)
            (void)!bind(unbound.fds[i], (const struct sockaddr *)&any, sizeof any);
    }
    forget_bound();
}

/* ADDRESS:PORT in hexadecimal, with the address as it lies in memory. */
static struct sockaddr_in parse_address(const char *text)
{
    char *colon;
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = (uint32_t)strtoul(text, &colon, 16)};
    if (*colon)
        address.sin_port = htons((uint16_t)strtoul(colon + 1, NULL, 16));
    return address;
}

static int look_up(ino_t inode, Sender *sender)
{
    AUTO_BUFFER Buffer table = {0};
    if (io_read_file(AT_FDCWD, "/proc/net/udp", &table, LARGEST_TABLE) < 0)
        return -1;
    char *rest = table.data;
    while (rest) {
        char own[16], peer[16], number[24];
        int count = sscanf(strsep(&rest, "\n"), "%*s %15s %15s %*s %*s %*s %*s %*s %*s %23s", own, peer, number);
        if (count != 3 || strtoull(number, NULL, 10) != inode)
            continue;
        sender->own = parse_address(own);
        sender->peer = parse_address(peer);
        return 0;
    }
    return refuse(EPIPE);
}

/* Sockets on different devices may share a port. Disconnecting then frees the twin from its device, and so answers go
 * to the command's socket, which is the closer match. */
static int make_twin(const Sender *sender)
{
    AUTO_FD int twin = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (twin < 0 || socket_set(twin, SOL_SOCKET, SO_BINDTOIFINDEX, NO_SUCH_DEVICE) < 0)
        return -1;
    if (bind(twin, (const struct sockaddr *)&sender->own, sizeof sender->own) < 0)
        return -1;
    if (connect(twin, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)) < 0)
        return -1;
    return take_fd(&twin);
}

static int read_exactly(const Sender *sender, uint64_t address, void *data, size_t size)
{
    if (size && broker_read(sender->process, address, data, size) != (ssize_t)size)
        return refuse(EFAULT);
    return 0;
}

/* Returns the size of what was sent. The target is checked on the broker's own copy. */
static ssize_t send_pieces(const Sender *sender, uint64_t name, uint32_t name_size, const Piece *pieces, size_t count)
{
    static char data[LARGEST_DATAGRAM];
    struct sockaddr_in target = sender->peer;
    if (name && name_size && read_exactly(sender, name, &target, MIN(name_size, sizeof target)) < 0)
        return -1;
    if (!target.sin_port)
        return refuse(EDESTADDRREQ);
    if (!closed_network_reaches(&target))
        return refuse(ENETUNREACH);
    size_t size = 0;
    for (const Piece *piece = pieces; piece < pieces + count; piece++) {
        if (piece->size > sizeof data - size)
            return refuse(EMSGSIZE);
        if (read_exactly(sender, piece->address, data + size, piece->size) < 0)
            return -1;
        size += piece->size;
    }
    AUTO_FD int twin = make_twin(sender);
    if (twin < 0)
        return -1;
    return sendto(twin, data, size, 0, (struct sockaddr *)&target, sizeof target);
}

static ssize_t send_message(const Sender *sender, const Message *message)
{
    static Piece pieces[MOST_PIECES];
    if (message->piece_count > MOST_PIECES)
        return refuse(EMSGSIZE);
    if (read_exactly(sender, message->pieces, pieces, message->piece_count * sizeof *pieces) < 0)
        return -1;
    return send_pieces(sender, message->name, message->name_size, pieces, message->piece_count);
}

static ssize_t send_message_at(const Sender *sender, uint64_t address)
{
    Message message = {0};
    if (read_exactly(sender, address, &message, offsetof(Message, sent)) < 0)
        return -1;
    return send_message(sender, &message);
}

/* As sendmmsg(). */
static ssize_t send_messages(const Sender *sender, uint64_t address, uint32_t count)
{
    AUTO_FD int memory = openat(sender->process, "mem", O_WRONLY | O_CLOEXEC);
    uint32_t done = 0;
    for (; done < MIN(count, MOST_MESSAGES); done++, address += sizeof(Message)) {
        ssize_t sent = send_message_at(sender, address);
        if (sent < 0 && !done)
            return -1;
        if (sent < 0)
            break;
        (void)!pwrite(memory, &(uint32_t){(uint32_t)sent}, sizeof(uint32_t),
                      (off_t)(address + offsetof(Message, sent)));
    }
    return done;
}

static ssize_t send_as_asked(const Sender *sender, const struct seccomp_data *call)
{
    switch (call->nr) {
    case SYS_write:
        return send_pieces(sender, 0, 0, &(Piece){call->args[1], call->args[2]}, 1);
    case SYS_writev:
        return send_message(sender, &(Message){.pieces = call->args[1], .piece_count = call->args[2]});
    case SYS_sendto:
        return send_pieces(sender, call->args[4], (uint32_t)call->args[5], &(Piece){call->args[1], call->args[2]}, 1);
    case SYS_sendmsg:
        return send_message_at(sender, call->args[1]);
    default:
        return send_messages(sender, call->args[1], (uint32_t)call->args[2]);
    }
}

/* Any other call may continue: a UDP socket that takes the number meanwhile still cannot send. */
int broker_send_datagram(const struct seccomp_notif *call, int process)
{
    char path[64], protocol[16] = "";
    struct stat status;
    snprintf(path, sizeof path, "/proc/%u/fd/%d", call->pid, (int)call->data.args[0]);
    if (getxattr(path, "system.sockprotoname", protocol, sizeof protocol - 1) < 0 || !text_equal(protocol, "UDP"))
        return BROKER_CONTINUE;
    if (stat(path, &status) < 0)
        return BROKER_CONTINUE;
    give_a_port(status.st_ino);
    Sender sender = {.process = process};
    if (look_up(status.st_ino, &sender) < 0)
        return -1;
    ssize_t result = send_as_asked(&sender, &call->data);
    if (result < 0)
        return -1;
    return broker_return(call, result);
}
