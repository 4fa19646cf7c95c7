/* Which wrappers a config calls for. */
#include "sandbox/sandbox.h"

Strings wrappers_needed(Arena *arena, const SandboxConfig *config)
{
    static const char *const egress_lists[] = {"secrets", "ports", NULL};
    Strings names = {0}, listed = json_strings(arena, config_value(config, "wrappers"));
    bool egress = config_value(config, "network.allow");
    EACH_STRING(key, egress_lists)
        egress |= cJSON_GetArraySize(config_value(config, *key)) > 0;
    if (config_value(config, "audit") && !strings_contain(listed.items, "audit"))
        strings_add(arena, &names, "audit");
    if (egress && !strings_contain(listed.items, "egress"))
        strings_add(arena, &names, "egress");
    strings_extend(arena, &names, listed.items);
    return names;
}
