/* What the host does alike for a guest on this kernel and for one behind a stream. Nothing that a guest says is
 * trusted. */
#ifndef CORDON_CLIENT_CLIENT_H
#define CORDON_CLIENT_CLIENT_H

#include "base/timer.h"
#include "guest/setup.h"

#include <cordon/plugin.h>

/* The guest keeps the deadline. This bounds the wait for one that has stopped answering. */
enum { ANSWER_TIMEOUT_MS = 10000 };

/* answers.c */

/* The request that serves an operation of cordon_control(); or 0. */
int client_request_for(const char *operation);
/* Once the guest has served a request of that type. */
void client_follow_pause(PauseClock *clock, int type);
/* Fails as a FAILED message and its text say, with `code` unless its flags call for another. It changes the text. */
int client_fail_as_told(const WireMessage *message, char *text, int code, SandboxError *error);
int client_report_usage(const WireMessage *usage, char **reply, SandboxError *error);
/* Fills the result in from ENDED. */
void client_take_end(const WireMessage *ended, SandboxResult *result);
/* Fails if the guest ended the command because its processor time could not be counted. */
int client_check_counted(const WireMessage *ended, SandboxError *error);
/* Whether that should happen, with no counter. The spec may be NULL. */
bool client_must_count_all(const SandboxSpec *spec);

/* listening.c: the reply to "listening", from the texts of the two tables of TCP sockets. */
int client_report_listening(const char *ipv4, const char *ipv6, char **reply, SandboxError *error);

/* verdict.c */

/* What became of the sandbox's limits while a command ran. */
typedef struct Findings {
    bool alone; /* no other command ran */
    bool hit_memory, hit_pids, filled_disk;
    uint64_t stored; /* bytes in the private directories */
} Findings;

/* Names those limits in the result. */
void client_name_limits(const Findings *findings, const SandboxSpec *spec, SandboxResult *result);

/* accounts.c: the texts of /etc/passwd and /etc/group, and the start of /etc/hosts. */
const char *client_users(Arena *arena, const SandboxSpec *spec, uint32_t uid, uint32_t gid, const char *home,
                         const char *shell);
const char *client_groups(Arena *arena, const SandboxSpec *spec, uint32_t gid);
#define CLIENT_HOSTS "127.0.0.1 localhost\n::1 localhost\n127.0.0.1 " SANDBOX_HOST_NAME "\n"

#endif
