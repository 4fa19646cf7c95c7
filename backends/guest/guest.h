/* The guest: PID 1 of a local Linux sandbox.
 *
 *   host --control socket--> guest --fork--> command, in a session of its own
 *                                  --fork--> session leader --fork--> command, on a terminal
 *
 * One thread serves. Where they are needed, bridge.c, broker.c and restore.c each have one more.
 * The guest ends when the control socket closes, and the kernel then kills the rest. Under Landlock it is not PID 1 but
 * a subreaper, which kills the rest itself. Its parent is then a supervisor, which does that if the guest dies.
 */
#ifndef CORDON_GUEST_GUEST_H
#define CORDON_GUEST_GUEST_H

#include "guest/setup.h"
#include "guest/watch.h"
#include "process/launch.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

/* main.c. Each tells the host what failed, with errno. */
void guest_report(int socket, uint32_t flags, const char *format, ...) CORDON_PRINTF(3, 4);
/* Ends the sandbox, once the host can have all that was said. */
_Noreturn void guest_exit(int status);
/* Also ends the sandbox. */
_Noreturn void guest_fail(const char *format, ...) CORDON_PRINTF(1, 2);
/* The same, for a step whose EPERM means that this machine forbids sandboxes of this kind. */
_Noreturn void guest_forbidden(const char *format, ...) CORDON_PRINTF(1, 2);

/* isolate.c: receives the setup and the limits, makes the namespaces and the root, and calls confine_calls(). Returns
 * what watch_open() gave. */
int isolate(GuestSetup *setup, bool online);
/* The rest, which must come before the first command. */
void isolate_finish(const GuestSetup *setup);
void isolate_become_user(const GuestSetup *setup);
/* Makes a user namespace in which root, who owns every file under a rootless gVisor, has that id. */
int isolate_rename_root(uid_t id);
void isolate_await(sem_t *event);
/* Enters a new network, which has only loopback. Failure is -1 with errno. */
int isolate_network(void);

/* nest.c: returns in a child that is PID 1. The arguments are those after --nest. */
void nest(char **arguments);

/* furnish.c: for GUEST_FURNISHES. */
void furnish_root(const GuestSetup *setup);
/* Whether the kernel is a gVisor from before 2023, which shows by a flag that its statx() refuses. */
bool furnish_is_old_gvisor(void);

/* terminal-keys.c: for a session's leader. Returns false unless the signal stands for a key. */
bool terminal_keys_deliver(int number);

/* view.c: for GUEST_MAKES_VIEW, once the root is built; and in each command. */
void view_make(const GuestSetup *setup);
int view_enter(const GuestSetup *setup);

/* machine.c: returns once a copy of the machine has woken, as PID 1, with the stream as its input and output. */
void machine_boot(void);
/* machine-root.c: for GUEST_IN_MACHINE. Returns the file by which commands join their cgroup. */
int machine_build_root(const GuestSetup *setup);

/* bridge.c: takes the standard input and output as a byte stream to the host, and makes the control socket. */
int bridge_open(void);
bool bridge_is_open(void);
/* Its id, once the setup has come. */
pid_t bridge_thread(void);

/* root.c: builds the plan and enters it. One thread builds, and another helps. */
typedef struct RootWork {
    pthread_mutex_t making;
    sem_t rooted;          /* the builder has the new root */
    sem_t prepared;        /* the builder has prepared all the steps that it claimed */
    sem_t helped;          /* so has the helper */
    int root, proc;        /* the new mounts, of which `proc` is among the sources; -1 at first */
    int *sources;          /* by step; -1 where there is none */
    atomic_long unclaimed; /* steps whose nodes neither has begun */
} RootWork;

void root_build(const GuestSetup *setup, RootWork *work);
void root_help(const GuestSetup *setup, RootWork *work);
/* Closes the work's descriptors. This can wait until the sandbox is ready. */
void root_close(const MountPlan *plan, RootWork *work);

/* `options` are names and values in turn, where an empty value makes a flag. */
int root_make_filesystem(const char *type, const char *const *options, unsigned attributes);
/* A detached, read-only copy of what a step shows in place of the host's file. */
int root_clone_stand_in(int root, size_t index);
/* Makes a step's nodes in the upper layer of a root that is not yet mounted, and leaves only its attaching to do. */
void root_make_ahead(int upper, const MountPlan *plan, size_t index, int *source);

/* overlay.c: puts the plan's overlays in place of their sources. Takes the tmpfs over, and returns the root. */
int overlay_cover(const MountPlan *plan, int tmpfs, int *sources);

/* cgroup-view.c: moves the calling thread, which must end soon after, into the sandbox's cgroups, and mounts the view.
 * Returns a cgroup namespace that has them as its root. */
int cgroup_view_make(const GuestSetup *setup);

/* confine.c: gives up, for the guest and all that it starts, whatever commands must not have. */
void confine_calls(const GuestSetup *setup);
void confine_privileges(const GuestSetup *setup);
/* Leaves the calling thread with these capabilities, as bits. With no_new_privs, no exec can bring others back. */
int confine_capabilities(uint32_t kept);
/* The same, for those of them that it has. */
int confine_keep_capabilities(uint32_t wanted);
/* In a command, where there are accounts: becomes its user, and drops what the guest kept for that. */
int confine_account(const GuestCommand *request);

/* landlock.c: confines a guest that is an ordinary process of the host's, with no namespaces. */
void landlock_confine(const GuestSetup *setup);
/* Comes first, while the host is still busy with the setup. Forks, and returns in the guest. */
void landlock_fork_from_supervisor(void);
/* In a command: puts the rules for files in force, with its terminal added to them. */
int landlock_enter(const Streams *streams);
/* For a guest in namespaces: keeps it from the host's Unix sockets, as far as this kernel's Landlock can. */
int landlock_close_sockets(const GuestSetup *setup);

/* landlock-filter.c: closes what Landlock leaves open. Returns the descriptor on which the broker hears of calls. */
int landlock_filter(const GuestSetup *setup, pid_t broker);

/* broker.c: a thread outside the filters, which decides the calls that they cannot. Returns its id, or -1. */
pid_t broker_start(const GuestSetup *setup);
void broker_listen(int listener);

/* What became of a call: one of these, 0 if it was made, or -1 with errno. `process` is a directory in /proc. */
enum { BROKER_CONTINUE = 1, BROKER_ANSWERED, BROKER_NOT_MINE };
struct seccomp_notif;
/* Answers with a copy of `fd`, which is close-on-exec if `flags` say so. */
int broker_give(const struct seccomp_notif *call, int fd, int flags);
/* The same at that number; -1 is the lowest that is free. */
int broker_give_at(const struct seccomp_notif *call, int fd, int flags, int number);
/* Answers that the call was made, and returned this. */
int broker_return(const struct seccomp_notif *call, int64_t value);
/* Returns how many bytes could be read. */
ssize_t broker_read(int process, uint64_t address, void *data, size_t size);

/* broker-files.c: makes a change of mode, owner, times or size for a command, where it may write. */
int broker_change_file(const GuestSetup *setup, const struct seccomp_notif *call, int process);

/* closed-network.c: keeps commands to loopback, in a network that has a way out. It takes no capability. */
void closed_network_begin(const GuestSetup *setup);
int closed_network_answer(const struct seccomp_notif *call, int process);
struct sockaddr_in;
bool closed_network_reaches(const struct sockaddr_in *address);
enum { LOOPBACK_INDEX = 1 };

/* broker-datagrams.c: UDP there. The broker hears of sends on descriptors from this number up. */
enum { FIRST_DATAGRAM_FD = 512 };
int broker_give_datagram_socket(const struct seccomp_notif *call, int process, int fd);
int broker_send_datagram(const struct seccomp_notif *call, int process);

/* broker-devices.c: new terminals, and the names in /dev/shm, which it keeps in `directory`. */
int broker_keep_shared(const char *directory);
int broker_use_device(const struct seccomp_notif *call, int process);

/* main.c */
/* Returns the arena that holds it. */
Arena *guest_receive_setup(GuestSetup *setup);
void guest_receive_limits(GuestSetup *setup);
/* Moves the calling process into the sandbox's cgroups. */
int guest_join(const GuestSetup *setup);
/* Starts a thread that takes no signals, and lasts as long as the guest. Failure is -1 with errno. */
int guest_start_thread(void *(*work)(void *), void *context);

/* answers.c */
void answer_socket(int channel, int domain, int type);
const char *socket_table_path(int version);
void answer_socket_table(int channel, int version);
void answer_usage(int channel);

/* serve.c */
_Noreturn void serve(const GuestSetup *setup, Watch watch);

/* A command that the host has not yet let go of. */
typedef struct Command {
    struct Command *next;
    int channel;
    pid_t pid; /* 0 once reaped */
    uint64_t tag;
    bool terminal, stopped, reported;
    bool ahead; /* no request has taken it over yet */
    bool alone; /* no other command's processes can exist */
    int ending; /* the outcome, once the guest is killing it */
    int64_t deadline;
    int64_t spared_until; /* while it is ending, and may still tidy up */
    uint64_t cpu_limit_us, reaped_cpu_us, sampled_cpu_us, peak_memory;
    int counter;         /* of its processor time; or -1 */
    bool must_count_all; /* with no counter, the limit is not to be held loosely */
    bool uncounted;      /* and so it was ended */
    ino_t input_inode;
    char scratch[256]; /* see GuestCommand */
    int status;
    sigset_t deferred; /* signals that wait for the end of a pause */
} Command;

/* What came with a command's request; -1 where there is none. */
typedef struct CommandFds {
    int input;
    int announce; /* the command writes to it, and waits until the host has started to count its time */
    int warm[3];  /* its descriptors from 3 up */
} CommandFds;

/* command.c */
/* Reads a request from its channel. If that fails, the host is told. */
bool command_receive(int channel, size_t payload_size, Arena *arena, GuestCommand *request);
/* Starts it as `command`, whose `channel` and `alone` are set, and answers. If that fails, the host is told. */
bool command_start(Command *command, const GuestSetup *setup, const GuestCommand *request, CommandFds fds);
/* Gives a command that was started ahead its deadline, and answers. One that is ending answers with its end. */
void command_take_over(Command *command, uint64_t timeout_ms);
/* Returns whether the directory is gone. */
bool command_remove_scratch(const Command *command);
/* Has it killed, and reported with that outcome, unless it is already ending. */
void command_begin_ending(Command *command, int outcome);
/* The same, but it first gets SIGTERM, and a moment to tidy up. */
void command_ask_to_end(Command *command, int outcome);
void command_signal(Command *command, int number);
/* During a pause, SIGCONT would wake the command, and the resume would discard a signal that stops it. */
void command_defer_signal(Command *command, int number);
void command_send_deferred(Command *command);

#endif
