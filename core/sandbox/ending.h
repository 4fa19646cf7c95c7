/* Signals and cancels for work that is not a command of the backend's: a cell, or a call that waits for its turn. */
#ifndef CORDON_SANDBOX_ENDING_H
#define CORDON_SANDBOX_ENDING_H

#include <cordon/request.h>

#include <stdbool.h>

/* Why the work is to end early. The outcome is 0 if it is not. */
typedef struct Ending {
    int outcome, signal;
} Ending;

/* What a control record asks for. */
Ending ending_for(SandboxControl control);
/* Reads a record that waits, if there is one. It sets the descriptor to -1 once there can be no more. */
bool control_read(int *fd, SandboxControl *control);

#endif
