/* What client.c, execute.c and standby.c share. */
#ifndef CORDON_LINUX_CHANNEL_H
#define CORDON_LINUX_CHANNEL_H

#include "linux/client.h"

/* client.c */
int guest_open_channel(const Guest *guest, WireMessage message, const char *payload, const int fds[2],
                       SandboxError *error);
/* Reads the cause from a FAILED message. */
int guest_report_failure(int socket, const WireMessage *message, int code, SandboxError *error);
int guest_report_loss(const Guest *guest, int code, SandboxError *error);

/* execute.c */
void running_close(Running *running);
void guest_note_end(Guest *guest, const WireMessage *ended);

/* standby.c. `command` is the encoded command with no timeout, or NULL for one that cannot be warm. */
/* Keeps a command that was started ahead, and takes both over. */
void guest_keep_standby(Guest *guest, Running *running, Buffer *command);
/* Returns whether the standby is that command and now runs for the caller. Otherwise no standby is left. */
bool guest_take_standby(Guest *guest, const Buffer *command, uint64_t timeout_ms, Running *running);
void guest_end_standby(Guest *guest);
/* For a standby whose input is not known yet. Gives in `fd` the descriptor for the command. Failure is -1 with errno.
 */
int late_input_open(Running *running, InputReach reach, int *fd);
/* Delivers the request's short input. Failure is NULL with errno. */
CommandInput *late_input_send(Running *running, const SandboxRequest *request);
void late_input_close(Running *running);

#endif
