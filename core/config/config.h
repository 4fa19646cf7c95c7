/* The core's own view of a config. Keys are dotted, in their full spelling. */
#ifndef CORDON_CORE_CONFIG_H
#define CORDON_CORE_CONFIG_H

#include "base/handles.h"
#include "base/schema.h"

#include <cordon/config.h>
#include <cordon/question.h>

/* Digests of texts, in a table with open addressing. */
typedef struct Digests {
    uint64_t *slots; /* 0 is a free one */
    size_t count, capacity;
} Digests;

struct SandboxConfig {
    cJSON *values;   /* rewritten by the schema */
    cJSON *origins;  /* for each key that a layer set, what that layer is called */
    Digests members; /* of the keys in maps such as `env` that a layer has set */
    Arena arena;
    Strings files; /* to guard: those that were read, or would have been had they existed */
    LIST(const SandboxPlugin *) plugins;
    void (*progress)(void *context, const char *line);
    void *progress_context;
    SandboxAsker asker;
    void *asker_context;
    Strings volumes;       /* directories of the host, and their places inside, in turn */
    Strings profiles;      /* those that have been added */
    const char *save_file; /* the user's last file, to which config_save() adds; or NULL */
    const char *inherited; /* as JSON, the `network.allow` that a list in that file replaces; or NULL */
    int64_t longest_timeout_ms, longest_cpu_time_ms; /* that the ceiling lets a request have, if above 0 */
};

extern const Key config_root;
extern const Key network_keys[];
/* The keys of all that is built on a sandbox. features/keys.c lists them. */
extern const Key feature_keys[];

/* NULL if no layer set it. */
const cJSON *config_value(const SandboxConfig *config, const char *key);
const char *config_origin(const SandboxConfig *config, const char *key);
/* Where a relative path in the key's value starts: beside the file that set it, or in the working directory. */
const char *config_directory(Arena *arena, const SandboxConfig *config, const char *key);

/* Adds one layer. A list in an option's layer adds to the list so far, as do those of a layer that names a profile. */
int config_add_layer(SandboxConfig *config, const cJSON *layer, const char *origin, const char *directory, bool option,
                     SandboxError *error);
int config_add_text(SandboxConfig *config, const char *text, size_t size, const char *origin, const char *directory,
                    bool option, SandboxError *error);

/* files.c. Returns 1 if it read the file, 0 if an `optional` one is absent, or -1. */
int config_read_file(const char *path, bool optional, Buffer *text, SandboxError *error);

/* profiles.c: adds the shipped profile of that name, and then the user's. */
int config_add_profile(SandboxConfig *config, const char *name, SandboxError *error);
/* How the origin of a shipped profile's keys starts. */
#define SHIPPED_PROFILE "the profile "
/* Whether any shipped profile holds that text. */
bool profiles_ship_text(const char *text);
/* For a profile or a home, whose name becomes that of a file. It is put in small letters. */
int config_check_name(cJSON *value, SandboxError *error);

/* save.c: adds the entries of an array to a list such as "network.allow", in the user's file. */
int config_save(const SandboxConfig *config, const char *key, const cJSON *entries, SandboxError *error);

/* ceiling.c */
/* Sets `*ceiling` to the settings in the operator's policy.json, or to NULL if there is none. */
int ceiling_read(cJSON **ceiling, SandboxError *error);

/* Adds a layer that holds only `value`, at the key, as an option would. It takes the value over. */
int config_set_value(SandboxConfig *config, const char *key, cJSON *value, const char *origin, SandboxError *error);

/* Takes out a key, which need not be there. */
void config_unset(SandboxConfig *config, const char *key);

/* Drops every top-level key but those named. */
void config_keep_only(SandboxConfig *config, const char *const *keys);

/* Whether the text can name a plugin. */
bool config_is_plugin_name(const char *name);

#endif
