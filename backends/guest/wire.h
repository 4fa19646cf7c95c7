/* What the host and the guest say to each other, over Unix sockets. The numbers also travel in frames.h, so new ones go
 * at the end. The host treats every message of the guest's as untrusted.
 *
 *   control socket   host: SETUP and its payload, a MOUNT for each detached step, LIMITS  guest: READY or FAILED
 *                    host: a request, with a fresh channel for it                        guest: FAILED, as it gives up
 *                    host: GAUGE
 *                    host: LEAVE                                                         guest: LEAVE
 *   a RUN channel    host: the payload, then COUNTER, SIGNAL, CANCEL or DRAIN            guest: STARTED, STOPPED, ENDED
 *                    host: TAKE_OVER, of a command that was started ahead                guest: STARTED, or ENDED
 *   the channel of any other request                                                     guest: READY or FAILED
 */
#ifndef CORDON_GUEST_WIRE_H
#define CORDON_GUEST_WIRE_H

#include "process/wire.h"

enum { GUEST_CONTROL_FD = 3 };
/* Room for the text of any FAILED. */
enum { LONGEST_REPORT = 768 };

enum WireType {
    WIRE_SETUP = 1,
    WIRE_MOUNT,
    WIRE_LIMITS,  /* carries the cgroup files to join; `memory` is a limit to sample against, or 0 */
    WIRE_LEAVE,   /* kill all else, answer, and end */
    WIRE_READY,   /* carries the workspace, or the socket */
    WIRE_FAILED,  /* `code` is an errno, and the payload says what failed */
    WIRE_RUN,     /* after the channel, may carry the standard input, and the socket of linux/counter.h */
    WIRE_SOCKET,  /* `code` is the domain, and `detail` the type */
    WIRE_STARTED, /* carries the outer streams */
    WIRE_STOPPED,
    WIRE_ENDED, /* `code` is a wait status, and `detail` the outcome if the guest ended the command.
                 * `memory` is its peak */
    WIRE_SIGNAL,
    WIRE_CANCEL,
    WIRE_DRAIN,   /* carries streams that background processes still write to */
    WIRE_IDS,     /* to `cordon-guest --exec-as`: `code` is the uid, and `detail` the gid */
    WIRE_COUNTER, /* carries the counter of the command's processor time, if there can be one */
    WIRE_PAUSE,
    WIRE_RESUME,
    WIRE_KILL,
    WIRE_GAUGE,       /* carries a MemoryGauge's descriptor, and has its total in `memory` */
    WIRE_USAGE,       /* the answer has `cpu_us` and `memory`, and in `code` the number of processes */
    WIRE_WARM,        /* follows the payload of a RUN with that flag, and carries descriptors 3 and up */
    WIRE_TAKE_OVER,   /* `cpu_us` is the timeout, in milliseconds */
    WIRE_SOCKET_TABLE /* the answer carries /proc/net/tcp, or tcp6 if `code` is 6 */
};

enum WireFlag {
    WIRE_DISK_FULL = 1,  /* ENDED: a private directory has no room left */
    WIRE_FORBIDDEN = 2,  /* FAILED: this machine does not allow what the step needs */
    WIRE_JOIN_EACH = 4,  /* LIMITS: each command joins, and the guest stays outside */
    WIRE_PAUSED = 8,     /* FAILED: a command was refused because the sandbox is paused */
    WIRE_HAS_INPUT = 16, /* RUN */
    /* COUNTER: there is none, so end a command whose time cannot all be seen. ENDED: that is why it was ended */
    WIRE_UNCOUNTED = 32,
    WIRE_NOT_LAST = 64,     /* ENDED: other processes are still there */
    WIRE_IS_WARM = 128,     /* RUN */
    WIRE_AHEAD = 256,       /* RUN: nobody waits for it yet */
    WIRE_REMOVED = 512,     /* ENDED: its scratch directory is gone */
    WIRE_ON_TERMINAL = 1024 /* RUN, on a stream */
};

#endif
