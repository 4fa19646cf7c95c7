#include "config/keys.h"

const Key workspace_keys[] = {{0}};
