#ifndef CORDON_CLI_WORKSPACE_H
#define CORDON_CLI_WORKSPACE_H

#include "cli/cli.h"

/* From now on, a long copy, save or restore draws a line on standard error, if that is a terminal. */
void progress_show(void);

#endif
