#include "cli/cli.h"

const Command *const tool_commands[] = {NULL};
