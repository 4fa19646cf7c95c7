/* The config's keys for what fills a workspace, and keeps it. */
#include "state/state.h"

static int check_name(cJSON *value, SandboxError *error)
{
    return store_check_name(value->valuestring, error);
}

static const Key archive_keys[] = {
    {"max_input", KEY_BYTES, .fallback = "\"4G\""},    {"max_extracted", KEY_BYTES, .fallback = "\"16G\""},
    {"max_members", KEY_COUNT, .fallback = "1000000"}, {"max_read", KEY_BYTES, .fallback = "\"1G\""},
    {"timeout", KEY_DURATION, .fallback = "\"10m\""},  {0},
};

const Key state_keys[] = {
    {"name", KEY_TEXT, .check = check_name},
    {"home", KEY_TEXT, .check = config_check_name},
    {"manifest", KEY_PATH},
    {"manifest_sources", KEY_PATH, KEY_LIST},
    {"snapshot", KEY_PATH},
    {"inputs", KEY_PATH, KEY_LIST},
    {"archives", KEY_OBJECT, .keys = archive_keys},
    {0},
};
