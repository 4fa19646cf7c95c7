/* Keeps commands to loopback where the sandbox's network has a way out, and nothing inside may change it, as in a pod.
 * The broker makes each Internet socket, binds it to the loopback device, and hands it in.
 *
 * - For TCP over IPv4 that is enough: only CAP_NET_RAW can change the device.
 * - UDP has other ways to pick one, such as IP_PKTINFO or a disconnect. See broker-datagrams.c.
 * - There is no IPv6, where any socket changes its device by a bind() to a link-local address.
 *
 * A command can change its memory after a check, so no such check protects anything here. */
#include "guest/filter-program.h"
#include "guest/guest.h"

#include <netinet/in.h>
#include <sys/socket.h>

bool closed_network_reaches(const struct sockaddr_in *address)
{
    uint32_t host = ntohl(address->sin_addr.s_addr);
    /* The kernel takes the address of no host for loopback. */
    return host >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET || host == INADDR_ANY;
}

static int make_socket(const struct seccomp_notif *call, int process)
{
    int type = (int)call->data.args[1];
    int protocol = (int)call->data.args[2];
    bool is_tcp = (type & SOCKET_TYPE) == SOCK_STREAM && (!protocol || protocol == IPPROTO_TCP);
    bool is_udp = (type & SOCKET_TYPE) == SOCK_DGRAM && (!protocol || protocol == IPPROTO_UDP);
    if (!is_tcp && !is_udp) {
        errno = EPROTONOSUPPORT;
        return -1;
    }
    AUTO_FD int fd = socket(AF_INET, type | SOCK_CLOEXEC, protocol);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &(int){LOOPBACK_INDEX}, sizeof(int)) < 0)
        return -1;
    if (is_udp)
        return broker_give_datagram_socket(call, process, fd);
    return broker_give(call, fd, type);
}

/* The connection would fail anyway, but only after minutes of silence. */
static int refuse_early(const struct seccomp_notif *call, int process)
{
    struct sockaddr_in target;
    if (broker_read(process, call->data.args[1], &target, sizeof target) != sizeof target)
        return BROKER_CONTINUE;
    if (target.sin_family != AF_INET || closed_network_reaches(&target))
        return BROKER_CONTINUE;
    errno = ENETUNREACH;
    return -1;
}

int closed_network_answer(const struct seccomp_notif *call, int process)
{
    if (call->data.nr == SYS_socket)
        return make_socket(call, process);
    if (call->data.nr == SYS_connect)
        return refuse_early(call, process);
    return broker_send_datagram(call, process);
}

static int load_filter(Program *program)
{
    static const int sends[] = {SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, -1};
    static const int joins[] = {IP_ADD_MEMBERSHIP, IP_ADD_SOURCE_MEMBERSHIP, MCAST_JOIN_GROUP, MCAST_JOIN_SOURCE_GROUP};
    program_begin(program);
    for (const int *number = sends; *number >= 0; number++)
        program_add(program, ALLOW, *number, TESTS(MASKED(0, ~(uint32_t)(FIRST_DATAGRAM_FD - 1), 0)));
    program_add_each(program, ASK, sends);
    RULE(ASK, socket, IS(0, AF_INET));
    RULE(FAIL(EAFNOSUPPORT), socket, IS(0, AF_INET6));
    EACH(ASK, SYS_connect);
    /* The kernel would announce a membership on any device that the command names. */
    for (size_t i = 0; i < COUNT(joins); i++)
        RULE(FAIL(ENODEV), setsockopt, IS(1, IPPROTO_IP), IS(2, joins[i]));
    return program_load(program);
}

void closed_network_begin(const GuestSetup *setup)
{
    /* The broker starts first, to stay outside this filter. */
    if (broker_start(setup) < 0)
        guest_fail("start a thread");
    int listener = load_filter(&(Program){0});
    if (listener < 0)
        guest_fail("close the network, which takes seccomp's notifications, as in Linux 5.14");
    broker_listen(listener);
}
