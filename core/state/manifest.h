/* A manifest of the OpenAI Agents SDK, in Python's spelling or JavaScript's. It is untrusted: it can fill the workspace
 * and narrow the policy, and never widen it. All of it is checked before anything is made. */
#ifndef CORDON_STATE_MANIFEST_H
#define CORDON_STATE_MANIFEST_H

#include "state/state.h"

typedef enum EntryKind { ENTRY_FILE, ENTRY_DIRECTORY, ENTRY_LOCAL_FILE, ENTRY_LOCAL_DIRECTORY, ENTRY_GIT } EntryKind;

enum { USUAL_MODE = 0755 };

typedef struct ManifestEntry {
    const char *path; /* plain */
    EntryKind kind;
    uint32_t mode;
    bool ephemeral;
    const char *group; /* or NULL */
    const char *text;  /* a file's content, a real path on the host, or a repository's address */
    size_t size;       /* of the content */
    const char *ref, *subpath;
} ManifestEntry;

/* An `s3_mount`, which features/bucket-keys.c grants or refuses. */
typedef struct ManifestMount {
    const char *url, *at;
    const char *endpoint; /* or NULL */
    bool is_writable;
} ManifestMount;

/* In the spec's arena. */
typedef struct Manifest {
    const char *file;
    const char *directory;       /* the real path of the one that holds the file; NULL if it came from a stream */
    LIST(ManifestEntry) entries; /* in the order of path_compare() */
    const char *root;            /* NULL unless it moves the workspace */
    Strings sources;             /* real paths that entries may copy from, beside `directory` */
    LIST(ManifestMount) mounts;
    LIST(SandboxAccount) accounts;
    bool runs_as_listed_user; /* commands run as one of the manifest's users, so an added account owns the entries */
} Manifest;

/* seed.c. Its `file` is NULL if the sandbox has no manifest. */
Manifest *manifest_of(const Sandbox *sandbox);

/* manifest.c */
int manifest_load(Sandbox *sandbox, SandboxError *error);
/* The real path of a host file that the operator's `paths` show, or NULL. */
const char *manifest_granted(Sandbox *sandbox, const char *path, uint32_t access, SandboxError *error);

/* manifest-root.c */
/* Refuses a path inside that the sandbox needs for itself. */
int manifest_check_place(const char *path, SandboxError *error);
int manifest_read_root(Sandbox *sandbox, const char *given, SandboxError *error);
int manifest_fit_root(Sandbox *sandbox, SandboxError *error);

/* manifest-entries.c. It takes the JSON apart. */
int manifest_read_entries(Sandbox *sandbox, cJSON *entries, SandboxError *error);

/* manifest-mount.c. The path is the entry's own. */
int manifest_read_mount(Manifest *manifest, Arena *arena, const cJSON *entry, const char *path, SandboxError *error);

/* manifest-environment.c */
int manifest_read_environment(Sandbox *sandbox, const cJSON *environment, SandboxError *error);

/* accounts.c */
extern const Key account_user_keys[], account_group_keys[];
int accounts_read(Sandbox *sandbox, const cJSON *manifest, SandboxError *error);
/* Bit N: the sandbox's user is in the group of account N. */
uint64_t accounts_own_groups(const Sandbox *sandbox);
/* Gives the entries their owner and groups. */
int accounts_apply(Sandbox *sandbox, SandboxError *error);

/* clone.c */
int clone_repository(const FileTree *tree, const ManifestEntry *entry, SandboxError *error);

#endif
