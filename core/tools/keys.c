#include "config/keys.h"

const Key tool_keys[] = {{0}};
