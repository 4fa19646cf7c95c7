/* The API route, which needs nothing of the engine but its API, and nothing of the image but /bin/sh.
 *
 * The API cannot signal a command, and a second exec cannot start in a container that is at its limits. So the keeper
 * stays attached: a shell that reads a line and answers with one, by built-in commands alone. It is root, with no
 * capability but to signal, and so out of reach of commands. */
#ifndef CORDON_DOCKER_KEEPER_H
#define CORDON_DOCKER_KEEPER_H

#include "docker/docker.h"

typedef struct Hits {
    uint64_t memory, pids;
} Hits;

typedef struct Keeper {
    Container container;
    uint32_t id;          /* of the commands' user and group */
    pthread_mutex_t lock; /* for the rest */
    Attachment line;
    SandboxError loss; /* set for good once the keeper has not answered */
    Hits hits;         /* how often the limits had been hit at its last answer */
} Keeper;

/* Has the keeper run a line of shell, which may call `signal NUMBER PID`, `end PID` and `release PID`. */
int keeper_ask(Keeper *keeper, const char *line, SandboxError *error);
Hits keeper_hits(Keeper *keeper);

/* exec.c */
int exec_run(Container *container, const SandboxRequest *request, SandboxResult *result, SandboxError *error);

#endif
