/* Which wrappers a config calls for. */
#include "sandbox/sandbox.h"

Strings wrappers_needed(Arena *arena, const SandboxConfig *config)
{
    return json_strings(arena, config_value(config, "wrappers"));
}
