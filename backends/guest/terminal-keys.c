/* Makes Ctrl-C, Ctrl-\ and Ctrl-Z send their signals under a gVisor from before 2023, whose terminals take them as
 * text. Only a member of the session may ask which job has the terminal, so its leader sends them.
 *
 *   the bridge --a signal that stands for the key--> the session's leader --the key's signal--> the foreground job */
#include "guest/bridge.h"

#include <signal.h>
#include <termios.h>

/* The last three real-time signals. */
enum { FIRST_STAND_IN = 62 };

static const struct {
    int key, signal;
} keys[] = {{VINTR, SIGINT}, {VQUIT, SIGQUIT}, {VSUSP, SIGTSTP}};

size_t terminal_keys_take(Mux *mux, Channel *terminal, const char *data, size_t size)
{
    const Channel *command = mux_find(mux, terminal->id - OUTPUT_CHANNEL);
    struct termios modes;
    if (!command || tcgetattr(terminal->fd, &modes) < 0 || !(modes.c_lflag & ISIG))
        return 0;
    size_t taken = 0;
    for (size_t at = 0; at < size; at++) {
        for (int i = 0; i < (int)COUNT(keys); i++) {
            if (data[at] == _POSIX_VDISABLE || (cc_t)data[at] != modes.c_cc[keys[i].key])
                continue;
            wire_send(command->fd, (WireMessage){.type = WIRE_SIGNAL, .code = FIRST_STAND_IN + i}, NULL, 0);
            /* As on Linux, what was typed before the key is dropped. */
            taken = at + 1;
        }
    }
    return taken;
}

bool terminal_keys_deliver(int number)
{
    if (number < FIRST_STAND_IN || !furnish_is_old_gvisor())
        return false;
    pid_t job = tcgetpgrp(STDIN_FILENO);
    if (job > 0)
        kill(-job, keys[number - FIRST_STAND_IN].signal);
    return true;
}
