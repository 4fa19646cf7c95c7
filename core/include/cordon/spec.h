/* What a sandbox is asked to be (the spec), and what its backend made of that (the facts). */
#ifndef CORDON_SPEC_H
#define CORDON_SPEC_H

#include <cordon/error.h>

#define CORDON_BIT(n) (UINT64_C(1) << (n))

/* Guarantees name outcomes. A new restriction always gets a new bit, so that an older plugin cannot ignore it. */
#define CORDON_ENFORCES_FILES CORDON_BIT(0)        /* of the host's files, only system and granted ones are reached */
#define CORDON_ENFORCES_NETWORK CORDON_BIT(1)      /* no traffic leaves, but for what a wrapper carries */
#define CORDON_ENFORCES_ALLOWLIST CORDON_BIT(2)    /* traffic leaves for allowed hosts and ports alone */
#define CORDON_ENFORCES_SECRETS CORDON_BIT(3)      /* secrets reach their hosts without entering the sandbox */
#define CORDON_ENFORCES_MEMORY CORDON_BIT(4)       /* a hard limit on the whole sandbox */
#define CORDON_ENFORCES_MEMORY_WATCH CORDON_BIT(5) /* use is sampled, so it can overshoot */
#define CORDON_ENFORCES_PIDS CORDON_BIT(6)
#define CORDON_ENFORCES_CPUS CORDON_BIT(7)
#define CORDON_ENFORCES_CPU_TIME CORDON_BIT(8)
#define CORDON_ENFORCES_DISK CORDON_BIT(9)
#define CORDON_ENFORCES_TIMEOUT CORDON_BIT(10)
#define CORDON_ENFORCES_PROCESS_TREE CORDON_BIT(11)    /* nothing outlives a timeout, a cancel or the sandbox */
#define CORDON_ENFORCES_HOST_PATHS CORDON_BIT(12)      /* the workspace and grants are the host's own files */
#define CORDON_ENFORCES_PROTECTED_PATHS CORDON_BIT(13) /* paths inside a grant can be read-only or hidden */
#define CORDON_ENFORCES_USER CORDON_BIT(14)            /* commands run under the spec's user name */
#define CORDON_ENFORCES_ACCOUNTS CORDON_BIT(15)        /* the spec's accounts are users that the kernel tells apart */
#define CORDON_ENFORCES_IMAGE CORDON_BIT(16)           /* the system directories are those of the spec's image */
#define CORDON_ENFORCES_KERNEL CORDON_BIT(17)          /* the code's system calls never reach the host's kernel */

/* Abilities say what `execute` can take. The core refuses, by name, a request that needs one which is missing. */
#define CORDON_CAN_ARGV CORDON_BIT(0)        /* with `env` and `directory` */
#define CORDON_CAN_CODE CORDON_BIT(1)        /* `code` and `language`; otherwise the core turns them into commands */
#define CORDON_CAN_STATE CORDON_BIT(2)       /* files last from one call to the next */
#define CORDON_CAN_INPUT CORDON_BIT(3)       /* `input` and `input_fd` */
#define CORDON_CAN_TERMINAL CORDON_BIT(4)    /* `rows` and `columns` */
#define CORDON_CAN_SIGNALS CORDON_BIT(5)     /* `control_fd` */
#define CORDON_CAN_OVERLAP CORDON_BIT(6)     /* calls from several threads at once; otherwise the core queues them */
#define CORDON_CAN_HOST_TOOLS CORDON_BIT(7)  /* programs are the host's, so its toolchains belong on PATH */
#define CORDON_CAN_STORE CORDON_BIT(8)       /* keeps the private workspace and home in the spec's `store` */
#define CORDON_CAN_PROXY CORDON_BIT(9)       /* has no network of its own, but can open the facts' `proxy_port` alone */
#define CORDON_CAN_IMAGE_ROOT CORDON_BIT(10) /* takes an image as a directory of the host: the spec's `image_root` */
#define CORDON_CAN_OVERLAY CORDON_BIT(11)    /* can do what CORDON_DRY_OVERLAY says */
#define CORDON_CAN_SOCKETS                                                                                             \
    CORDON_BIT(12)                       /* has a network of its own, and `create` will set the facts' `make_socket`   \
                                          */
#define CORDON_CAN_MOUNTS CORDON_BIT(13) /* shows a path at a `target` that differs from its `source` */
#define CORDON_CAN_HOME CORDON_BIT(14)   /* uses the spec's `home`, in place of a private or stored one */
#define CORDON_CAN_WARM CORDON_BIT(15)   /* `warm` */
#define CORDON_CAN_LAYERS CORDON_BIT(16) /* can do what CORDON_PATH_LAYERED and CORDON_PATH_STACKED say */
#define CORDON_CAN_RELAY CORDON_BIT(17)  /* has a network of its own, and `create` will set the facts' `relay` */
/* Puts the private workspace where the facts' `workspace` says at `create`, which the core may change after `probe`. */
#define CORDON_CAN_MOVE_WORKSPACE CORDON_BIT(18)

enum SandboxDryRun {
    CORDON_DRY_COPY = 1, /* the core has made a copy, and the backend does as ever */
    CORDON_DRY_OVERLAY   /* every write within `workspace` goes to the upper layer of an overlay, with `userxattr` */
};

enum SandboxNetwork {
    CORDON_NETWORK_NONE,
    CORDON_NETWORK_ALL,
    CORDON_NETWORK_RULES /* as NONE, for a backend that cannot enforce `network_rules` itself */
};

enum SandboxAccess { CORDON_HIDE, CORDON_READ, CORDON_WRITE };

enum SandboxPathFlag {
    CORDON_PATH_TOOLCHAIN = 1, /* only for a backend with CORDON_CAN_HOST_TOOLS */
    CORDON_PATH_GUARD = 2,     /* narrows the grant around it; added by the core, not by the user */
    CORDON_PATH_ALIAS = 4,     /* `target` is a symbolic link on the host that leads to `source` */
    CORDON_PATH_CHECKED = 8,   /* a guard whose path the core also checks, so the host may remove it during a run */
    CORDON_PATH_ENDPOINT = 16, /* a guard that hides a socket or a FIFO, which the host may remove at any time */
    CORDON_PATH_IN_HOME = 32,  /* `target` lies in the home that the facts give at `probe`, and moves if that does */
    CORDON_PATH_LAYERED = 64,  /* writes go to a private layer, and never reach `source`; for CORDON_CAN_LAYERS */
    /* `source` holds lower/, upper/ and work/, and `target` shows their overlay, with `userxattr`; likewise */
    CORDON_PATH_STACKED = 128
};

/* A rule for a host path and all beneath it. Frozen. */
typedef struct SandboxPath {
    const char *source; /* on the host: absolute, existing, and free of links, though a guard may be one itself */
    const char *target; /* where commands see it */
    uint32_t access;    /* a SandboxAccess */
    uint32_t flags;     /* SandboxPathFlag bits */
} SandboxPath;

/* A read-only file that the backend makes in the directory which its facts give as `etc`. Frozen. */
typedef struct SandboxFile {
    const char *name; /* relative, such as "resolv.conf" or "cordon/ca.pem" */
    const void *data;
    uint64_t size;
    const char *variables; /* names to set to the file's path, between spaces; NAME=TEXT gives TEXT=PATH. Or NULL */
    uint64_t optional;     /* if 0, a backend that makes no files is refused */
} SandboxFile;

#define CORDON_FIRST_ACCOUNT 1001

/* A further user or group. The one at position N has the id CORDON_FIRST_ACCOUNT + N inside, and on the host the
 * facts' owner ids + 1 + N. A user has a group of the same name and id. Frozen. */
typedef struct SandboxAccount {
    const char *name;    /* matches [a-z_][a-z0-9_-]* */
    const char *members; /* of a group: user names, separated by commas. NULL for a user */
} SandboxAccount;

/* Made by the core, and grows at its end. It outlives the backend. */
typedef struct SandboxSpec {
    uint64_t size;
    uint64_t needs;                         /* guarantees without which the core refuses to run */
    uint64_t asked;                         /* those, and the limits that the user set as best effort */
    uint64_t network;                       /* a SandboxNetwork */
    uint64_t memory, disk, pids, millicpus; /* for the whole sandbox; 0 is no limit */
    const char *user;                       /* matches [a-z_][a-z0-9_-]* */
    const char *workspace;                  /* a host directory, also among `paths`; NULL for a private one */
    const SandboxPath *paths;               /* parents before children; the deepest rule that covers a path wins */
    uint64_t path_count;
    const SandboxFile *files;
    uint64_t file_count;
    const SandboxAccount *accounts; /* at most 63 */
    uint64_t account_count;
    const char *store;         /* a real host directory that holds `workspace` and `home`; or NULL */
    const char *image;         /* NULL for the backend's default */
    const char *network_rules; /* with CORDON_NETWORK_RULES: the config's `network` object, as JSON */
    const char *image_root; /* the image, unpacked, for CORDON_CAN_IMAGE_ROOT. Set after `probe`; never to be changed */
    uint64_t dry_run;       /* a SandboxDryRun, or 0 */
    const char *git_roots;  /* with a network: the host file that the caller's git has as http.sslCAInfo; or NULL */
    const char *id;         /* as `cordon ps` and the audit log give it */
    const char *home;       /* a real host directory to use as the home, for CORDON_CAN_HOME; or NULL */
    const char *seed;       /* with a `home`: text from which placeholders follow, so that they last as it does */
} SandboxSpec;

/* For a wrapper's `prepare`. Both copy their arguments, and replace an earlier one of the same name. */
CORDON_API int cordon_spec_add_file(SandboxSpec *spec, const SandboxFile *file, SandboxError *error);
CORDON_API int cordon_spec_set_variable(SandboxSpec *spec, const char *name, const char *value, SandboxError *error);

/* Also for `prepare`: keeps a host file read-only or hidden wherever a grant would cover it. */
CORDON_API int cordon_spec_guard(SandboxSpec *spec, const char *path, int access, SandboxError *error);

/* Also for `prepare`: says which secret a variable stands in for, so that copies of the value in other variables and in
 * `.env` files show the variable's text instead. No backend sees the value. */
CORDON_API int cordon_spec_add_secret(SandboxSpec *spec, const char *variable, const char *value, SandboxError *error);

#define CORDON_NO_ID UINT32_MAX

enum SandboxRelayUse {
    CORDON_RELAY_CONNECT = 1, /* a TCP socket that stands in for a connection to the address */
    CORDON_RELAY_LISTEN,      /* a descriptor that can be read when a connection to the address waits for `accept` */
    CORDON_RELAY_DATAGRAMS    /* a socket for UDP at the address. Each datagram, either way, starts with its peer */
};

#define CORDON_PEER_SIZE 32 /* bytes, which only the backend reads */

/* The way into a network that is not on this kernel, and so has no socket to hand over. Both functions get the facts'
 * `socket_context`, and are safe from any thread. They return a close-on-exec descriptor that does not block, or -1. It
 * grows at its end. */
typedef struct SandboxRelay {
    uint64_t size;
    int (*open)(void *context, int use, const char *address, uint32_t port, SandboxError *error);
    int (*accept)(void *context, int listener); /* fails with errno, which is EAGAIN if none waits */
} SandboxRelay;

/* Made by the core, and grows at its end. What it points to stays the backend's, and lasts until `dispose`. */
typedef struct SandboxFacts {
    uint64_t size;
    uint64_t guarantees, abilities;
    const char *workspace, *home, *tmp; /* as commands see them; preset to /workspace, /home/USER and /tmp */
    const char *etc;                    /* where the spec's files are; NULL if the backend makes none */
    const char *const *env;             /* NAME=VALUE over the core's defaults, as from an image; or NULL */
    int64_t workspace_fd;               /* the workspace as commands see it, or -1 */
    uint32_t owner_uid, owner_gid;      /* host ids for files made through `workspace_fd`; CORDON_NO_ID: the caller's */
    /* Returns a new close-on-exec socket in the sandbox's own network, or -1. Optional; safe from any thread. */
    int (*make_socket)(void *context, int domain, int type, SandboxError *error);
    void *socket_context;
    uint64_t proxy_port;       /* on the host's loopback. A wrapper's `probe` sets it, for CORDON_CAN_PROXY; or 0 */
    int64_t overlay_fd;        /* with CORDON_DRY_OVERLAY: the upper layer's directory; otherwise -1 */
    const SandboxRelay *relay; /* in place of `make_socket`; or NULL */
} SandboxFacts;

/* The name of one bit, as results and messages give it, or NULL. */
CORDON_API const char *cordon_guarantee_name(uint64_t bit);
CORDON_API const char *cordon_ability_name(uint64_t bit);

#endif
