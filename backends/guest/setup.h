/* The payloads: how the guest is to set itself up, and one command for it to run. */
#ifndef CORDON_GUEST_SETUP_H
#define CORDON_GUEST_SETUP_H

#include "guest/wire.h"
#include "process/launch.h"

#define SANDBOX_HOST_NAME "cordon"
#define CGROUP_VIEW "/sys/fs/cgroup"
/* See view.c. */
#define GUEST_OWN_DIRECTORY "/.cordon"
#define MONITOR_DIRECTORY GUEST_OWN_DIRECTORY "/monitor"
#define MONITOR_VIEW MONITOR_DIRECTORY "/view"
/* See gvisor/statx.c. The first leads to the second, which the guest writes if the third is needed. */
#define PRELOAD_LINK "/etc/ld.so.preload"
#define PRELOAD_LIST "/dev/.preload"
#define STATX_LIBRARY GUEST_OWN_DIRECTORY "/statx.so"

typedef enum MountKind {
    MOUNT_BIND = 1, /* the host's `source` */
    MOUNT_PRIVATE,  /* a writable directory, on the tmpfs that they all share */
    MOUNT_LINK,     /* a symbolic link to `source` */
    MOUNT_FILE,     /* a read-only file with the `size` bytes at `source` */
    MOUNT_HIDE,     /* an empty stand-in that cannot be read */
    MOUNT_PROC,
    MOUNT_TERMINALS,       /* a private devpts */
    MOUNT_IN_OVERLAY,      /* a bind whose source is what an earlier overlay has at the target */
    MOUNT_IMAGE_DIRECTORY, /* no mount: a directory of the image, which keeps its files and becomes the user's */
    MOUNT_EMPTY            /* no mount: an empty directory */
} MountKind;

enum MountFlag {
    MOUNT_WRITABLE = 1,
    MOUNT_DEVICE = 2,
    MOUNT_DIRECTORY = 4,    /* the source is one */
    MOUNT_GRANTED = 8,      /* the user asked for it, so the command gets the caller's access to it */
    MOUNT_ON_HOST = 16,     /* the target lies in an earlier bind, so it exists, and nothing may be made there */
    MOUNT_DETACHED = 32,    /* the host has made the mount, and sends its descriptor */
    MOUNT_OPEN = 64,        /* a hidden file that reads as empty, or a private directory that is sticky */
    MOUNT_EXACT = 128,      /* no link may lie on the way to the source, as with a grant */
    MOUNT_OVERLAY = 256,    /* the source is only the lower layer of one. At "/" it is the root, and the last step */
    MOUNT_RESTORED = 512,   /* a guard on a file, which is put back if the host replaces that */
    MOUNT_STAND_IN = 1024,  /* such a guard that shows something else than the file */
    MOUNT_OPTIONAL = 4096,  /* the host may remove the target at any time, which is no failure */
    MOUNT_DRY_RUN = 8192,   /* the overlay that MOUNT_IN_OVERLAY steps lie in. The host gets its upper layer */
    MOUNT_STACKED = 16384,  /* the source holds the layers of an overlay, which is shown in its place */
    MOUNT_GUARD = 1 << 16,  /* it keeps commands from what the host has there, though it may be writable */
    MOUNT_CHECKED = 1 << 17 /* the sandbox may go on if it falls off */
};

typedef struct MountStep {
    MountKind kind;
    unsigned flags;
    const char *source, *target;
    size_t size;
} MountStep;

typedef LIST(MountStep) MountPlan;

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define EACH_STEP(step, plan) for (MountStep *step = (plan)->items; step < (plan)->items + (plan)->count; step++)

enum GuestFlag {
    GUEST_MAP_SELF = 1,           /* write the id maps: the host is an ordinary user */
    GUEST_DENY_SET_ID = 2,        /* refuse set-id bits on files */
    GUEST_HOST_NETWORK = 4,       /* shared with the host, so close its abstract sockets */
    GUEST_WATCH_MOUNTS = 8,       /* some mount guards a file of the host's; see watch.c */
    GUEST_MAPPED = 16,            /* bubblewrap writes the id maps, so neither the host nor the guest does */
    GUEST_OVERLAYS = 32,          /* some step has MOUNT_OVERLAY or MOUNT_STACKED */
    GUEST_IMAGE = 64,             /* the root is one, and stays writable */
    GUEST_AS_ROOT = 128,          /* commands are root by name alone, so a change of owner succeeds and does nothing */
    GUEST_SHOW_LIMITS = 256,      /* the plan has generated files in CGROUP_VIEW */
    GUEST_WATCH_NAMES = 512,      /* some such guard is in a grant, and not one of git's */
    GUEST_RESTORES = 1024,        /* some step has MOUNT_RESTORED, and the guest builds the root */
    GUEST_ONE_ID = 2048,          /* commands are an ordinary user, whose uid, and equal gid, are the only ids there */
    GUEST_CHECK_MODES = 4096,     /* under GUEST_DENY_SET_ID, let directories be set-gid all the same */
    GUEST_FURNISHES = 1 << 13,    /* something else has built the root, and the guest writes the plan's files into it */
    GUEST_BECOMES_USER = 1 << 14, /* there, it starts as root, and changes to `uid` and `gid` */
    GUEST_LOOPBACK = 1 << 15,     /* keep commands to loopback, in a network that has a way out; see closed-network.c */
    GUEST_MAKES_VIEW = 1 << 16,   /* its commands are monitors */
    GUEST_CHROOTS = 1 << 17,      /* they have MONITOR_DIRECTORY as their root */
    GUEST_NESTS = 1 << 18,        /* they may make any call, but those that set a set-id bit */
    GUEST_IN_MACHINE = 1 << 19,   /* it is in a virtual machine, and builds its root from the monitor's view */
    GUEST_SERVES_ROOT = 1 << 20   /* its monitors change modes for commands that are GUEST_AS_ROOT */
};

/* The versions of Landlock that brought something we use. */
enum { LANDLOCK_RENAMES = 2, LANDLOCK_TRUNCATION = 3, LANDLOCK_SCOPES = 6, LANDLOCK_SOCKET_PATHS = 9 };

typedef struct GuestSetup {
    uint64_t flags;
    uint64_t uid, gid;           /* inside */
    uint64_t host_uid, host_gid; /* what those map to */
    uint64_t disk, pids;         /* 0 for no limit */
    uint64_t memory;             /* likewise; only to be shown */
    uint64_t accounts;           /* how many more users there are, which the guest keeps the capabilities to become */
    uint64_t landlock;           /* the version of Landlock that stands in for namespaces, with the plan as its rules */
    uint64_t proxy_port;         /* under Landlock: the one port of the host's loopback that is open; or 0 */
    const char *workspace;
    MountPlan plan; /* empty if something else has built the root */

    /* The guest fills these in from WIRE_LIMITS. */
    uint64_t watched_memory;
    int joins[WIRE_MOST_FDS];
} GuestSetup;

/* Whether a second thread stays in the guest, to judge each change of mode that has a set-id bit. */
static inline bool setup_strips_set_id(const GuestSetup *setup)
{
    return (setup->flags & (GUEST_AS_ROOT | GUEST_SERVES_ROOT | GUEST_CHECK_MODES)) &&
           (setup->flags & GUEST_DENY_SET_ID);
}

/* How many threads the guest has while commands run. They must not count against the commands. */
static inline uint64_t setup_guest_threads(const GuestSetup *setup)
{
    uint64_t threads = 1;
    if (setup_strips_set_id(setup) || (setup->flags & GUEST_LOOPBACK))
        threads++;
    if (setup->flags & GUEST_RESTORES)
        threads++;
    return threads;
}

typedef struct GuestCommand {
    StreamShape shape;
    uint64_t timeout_ms, cpu_time_ms;
    uint64_t account; /* the id to run under; 0 for the guest's own */
    uint64_t groups;  /* bit N: a member of the group CORDON_FIRST_ACCOUNT + N */
    const char *directory;
    const char *scratch; /* a directory to remove when it has ended; or empty */
    const char *const *argv, *const *env;
} GuestCommand;

void setup_encode(Buffer *payload, const GuestSetup *setup);
void setup_decode(WireReader *reader, GuestSetup *setup);
void command_encode(Buffer *payload, const GuestCommand *command);
void command_decode(WireReader *reader, GuestCommand *command);

#endif
