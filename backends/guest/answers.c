/* The requests that the guest answers at once, and that change nothing. */
#include "base/io.h"
#include "guest/processes.h"

#include <fcntl.h>
#include <sys/socket.h>

void answer_socket(int channel, int domain, int type)
{
    AUTO_FD int made = socket(domain, type | SOCK_CLOEXEC, 0);
    if (made < 0)
        guest_report(channel, 0, "make a socket in the sandbox");
    else
        wire_send(channel, (WireMessage){WIRE_READY}, &made, 1);
}

const char *socket_table_path(int version)
{
    return version == 6 ? "/proc/self/net/tcp6" : "/proc/self/net/tcp";
}

void answer_socket_table(int channel, int version)
{
    AUTO_FD int table = open(socket_table_path(version), O_RDONLY | O_CLOEXEC);
    if (table < 0)
        guest_report(channel, 0, "list the sandbox's sockets");
    else
        wire_send(channel, (WireMessage){WIRE_READY}, &table, 1);
}

void answer_usage(int channel)
{
    Usage usage = usage_of_sandbox();
    WireMessage answer = {.type = WIRE_READY, .code = usage.processes, .cpu_us = usage.cpu_us, .memory = usage.memory};
    wire_send(channel, answer, NULL, 0);
}
