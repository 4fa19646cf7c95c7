/* The keys that say what a sandbox may reach. */
#include "config/keys.h"

static const char *const modes[] = {"none", "all", NULL};

static const Key members[] = {{"mode", KEY_CHOICE, .choices = modes, .fallback = "\"none\""}, {0}};

const Key network_keys[] = {{"network", KEY_OBJECT, .keys = members, .shorthand = "mode"}, {0}};
