#include "cli/cli.h"

const Command *const workspace_commands[] = {NULL};
const Option workspace_options[] = {{0}};
