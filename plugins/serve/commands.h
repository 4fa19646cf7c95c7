/* Commands that the server itself runs in a sandbox: the steps of a build, and a template's start. */
#ifndef CORDON_SERVE_COMMANDS_H
#define CORDON_SERVE_COMMANDS_H

#include "serve/process.h"

/* Runs a command to its end, and gives `take` its output as it comes. Returns its status, or -1. */
int box_run(Box *box, const Launch *launch, void (*take)(void *context, int stream, const Buffer *output),
            void *context, SandboxError *error);

/* Starts the recipe's start command, if it has one, and waits until its ready command succeeds. */
int box_start_services(Box *box, SandboxError *error);

/* For a new sandbox that is root in an image: adds `sudo` and the home of E2B's `user`, as far as the image allows. */
void box_furnish(Box *box);

#endif
