/* Reads a request's `control_fd`, where no backend does. */
#include "sandbox/ending.h"
#include "base/io.h"
#include "base/sink.h"

#include <poll.h>

Ending ending_for(SandboxControl control)
{
    if (control.kind == CORDON_CONTROL_CANCEL)
        return (Ending){CORDON_CANCELLED};
    if (control.kind == CORDON_CONTROL_SIGNAL && signal_asks_to_end(control.signal))
        return (Ending){CORDON_SIGNALED, control.signal};
    return (Ending){0};
}

bool control_read(int *fd, SandboxControl *control)
{
    if (*fd < 0 || io_wait(*fd, POLLIN, clock_us()) <= 0)
        return false;
    if (io_read_exactly(*fd, control, sizeof *control) == 0)
        return true;
    if (errno != EAGAIN)
        *fd = -1;
    return false;
}
