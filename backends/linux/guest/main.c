/* Usage: cordon-guest MODE, with the control socket as descriptor 3.
 *   isolate          make the sandbox's remaining namespaces and its root; needs capabilities in a user namespace
 *   isolate-online   the same, on the host's network
 *   serve            something else has built the sandbox */
#include "linux/guest/guest.h"
#include "util/system.h"
#include "util/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>

void guest_report(int socket, uint32_t flags, const char *format, ...)
{
    /* One write, so that the host finds the text as soon as it sees the message. */
    struct {
        WireMessage message;
        char text[700];
    } report = {{WIRE_FAILED, errno, .flags = flags}, ""};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(report.text, sizeof report.text, format, arguments);
    va_end(arguments);
    report.message.payload_size = strlen(report.text);
    wire_write(socket, &report, sizeof report.message + report.message.payload_size);
}

static void receive_setup(Arena *arena, GuestSetup *setup, int joins[WIRE_MOST_FDS])
{
    WireMessage message;
    WireReader reader;
    if (wire_receive(GUEST_CONTROL_FD, &message, joins, WIRE_MOST_FDS) < 0 || message.type != WIRE_SETUP ||
        wire_read_payload(GUEST_CONTROL_FD, message.payload_size, arena, &reader) < 0)
        guest_fail("read the setup");
    setup_decode(&reader, setup);
    errno = EPROTO;
    if (arena->failed)
        guest_fail("read the setup; the guest and its plugin must come from one build");
}

/* Whatever the host left there must not stay within reach, and nothing else may take those numbers. */
static void replace_standard_streams(void)
{
    for (int fd = 0; fd < 3; fd++)
        if (dup2(GUEST_CONTROL_FD, fd) < 0)
            guest_fail("take over the standard streams");
    system_close_from(GUEST_CONTROL_FD + 1);
}

int main(int argc, char **argv)
{
    const char *mode = argc == 2 ? argv[1] : "";
    bool isolating = text_after(mode, "isolate");
    if (getpid() != 1 || (!isolating && !text_equal(mode, "serve"))) {
        fputs("cordon-guest is started by Cordon, as the first process of a sandbox\n", stderr);
        return 2;
    }
    replace_standard_streams();
    if (isolating)
        isolate_begin(text_equal(mode, "isolate"));
    launch_reset_signals();
    setsid();
    static Arena arena;
    static GuestSetup setup;
    int joins[WIRE_MOST_FDS];
    receive_setup(&arena, &setup, joins);
    mode_t mask = umask(0);
    if (isolating)
        root_build(&arena, &setup);
    umask(mask);
    isolate_finish(joins);
    AUTO_FD int workspace = open(setup.workspace, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (workspace < 0)
        guest_fail("open the workspace '%s'", setup.workspace);
    confine(&setup);
    if (wire_send(GUEST_CONTROL_FD, (WireMessage){WIRE_READY}, &workspace, 1) < 0)
        return 1;
    close_fd(&workspace);
    serve(&setup);
}
