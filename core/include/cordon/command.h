/* A command that runs in the background. Every call but the last may come from any thread. */
#ifndef CORDON_COMMAND_H
#define CORDON_COMMAND_H

#include <cordon/sandbox.h>

typedef struct SandboxCommand SandboxCommand;

enum SandboxCommandFlag {
    CORDON_OPEN_INPUT = 1, /* its input comes from cordon_command_write() */
    CORDON_FIND_PID = 2,   /* for cordon_command_pid(). A shell then starts the command, and tells its own pid first */
    /* It ends by itself. So like cordon_execute(), it waits while descriptors are short, and others wait for it. */
    CORDON_WAIT_TURN = 4
};

#define CORDON_FOREVER (-1)

/* Starts the request on a thread of its own, on which its callbacks run. The request is copied, but what it points to
 * is borrowed until the command has ended. It must have no `control_fd`. The sandbox must stay open until then too. */
CORDON_API int cordon_command_start(Sandbox *sandbox, const SandboxRequest *request, int flags,
                                    SandboxCommand **command, SandboxError *error);

/* Waits for the command to start, and gives its pid as commands inside see it. Returns 0 if it ended without
 * starting, or was not started with CORDON_FIND_PID. */
CORDON_API int64_t cordon_command_pid(SandboxCommand *command);

/* Writes input. Returns how many bytes it took, which is fewer than `size` if it read none for `timeout_ms`. Returns -1
 * with `os_error` EPIPE if the command has ended, and with CORDON_E_INVALID if its input is not open. */
CORDON_API int64_t cordon_command_write(SandboxCommand *command, const void *data, size_t size, int64_t timeout_ms,
                                        SandboxError *error);
CORDON_API void cordon_command_close_input(SandboxCommand *command);

/* The signal goes to its process group. Both need CORDON_CAN_SIGNALS, and do nothing once it has ended. */
CORDON_API int cordon_command_signal(SandboxCommand *command, int signal, SandboxError *error);
CORDON_API int cordon_command_resize(SandboxCommand *command, uint32_t rows, uint32_t columns, SandboxError *error);

/* Ends the command and all that it started, without waiting. One call is enough: no later step begins, such as the run
 * after a compile. Without CORDON_CAN_SIGNALS, the step that is under way runs to its end. */
CORDON_API void cordon_command_cancel(SandboxCommand *command);

/* Returns 1 once it has ended, 0 if it still runs after `timeout_ms`, and -1 if the sandbox failed it. The result
 * stays the handle's; `result` may be NULL. */
CORDON_API int cordon_command_wait(SandboxCommand *command, int64_t timeout_ms, SandboxResult **result,
                                   SandboxError *error);

/* Cancels the command if it still runs, and waits for that. Of its own callbacks, only `notify` may call this, and only
 * for CORDON_EVENT_ENDED. Accepts NULL. */
CORDON_API void cordon_command_free(SandboxCommand *command);

#endif
