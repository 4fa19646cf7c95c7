/* The tables of keys that features keep beside their own code. */
#ifndef CORDON_CORE_CONFIG_KEYS_H
#define CORDON_CORE_CONFIG_KEYS_H

#include "util/schema.h"

extern const Key network_keys[];
extern const Key runtime_keys[];
extern const Key workspace_keys[];
extern const Key tool_keys[];
extern const Key image_keys[];

#endif
