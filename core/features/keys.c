/* Every feature's part of the config. */
#include "features/agent.h"
#include "features/bucket.h"
#include "features/features.h"
#include "host/cache.h"
#include "runtimes/runtimes.h"
#include "state/state.h"

const Key feature_keys[] = {
    {"images", KEY_OBJECT, .keys = image_keys},
    {.type = KEY_INCLUDE, .keys = runtime_keys},
    {.type = KEY_INCLUDE, .keys = state_keys},
    {.type = KEY_INCLUDE, .keys = cache_keys},
    {.type = KEY_INCLUDE, .keys = package_keys},
    {.type = KEY_INCLUDE, .keys = tool_keys},
    {.type = KEY_INCLUDE, .keys = agent_keys},
    {.type = KEY_INCLUDE, .keys = bucket_keys},
    {0},
};
