#include "cli/cli.h"

const Command *const policy_commands[] = {NULL};
