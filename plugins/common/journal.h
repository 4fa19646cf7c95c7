/* The audit log: one JSON object a line. Each line is one write to a file opened for appending, so plugins, threads and
 * processes can share it. */
#ifndef CORDON_COMMON_JOURNAL_H
#define CORDON_COMMON_JOURNAL_H

#include "util/json.h"

#include <cordon/plugin.h>

/* For a wrapper's `prepare`. Opens the config's `audit` file and guards it. `*fd` is -1 if the config has none. */
int journal_open(SandboxSetup *setup, int *fd, SandboxError *error);

/* Starts a line, to which the caller adds members. `execution_id` may be NULL. */
JsonWriter journal_begin(const char *event, const char *execution_id);
int journal_write(int fd, JsonWriter *line, SandboxError *error);

#endif
