#include "cli/cli.h"

const Option network_options[] = {
    {"--network", "none|all", "no network, which is the default, or the backend's own, unfiltered", "network"},
    {0},
};
