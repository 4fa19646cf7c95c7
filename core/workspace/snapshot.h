/* A snapshot, in format 1, is a pax tar of workspace-relative names. Its first member is ".", whose extended attribute
 * user.cordon holds {"format": 1, "name", "description", "created"}. */
#ifndef CORDON_WORKSPACE_SNAPSHOT_H
#define CORDON_WORKSPACE_SNAPSHOT_H

#include "workspace/area.h"

/* The name and the description may be NULL. */
int snapshot_write(const SandboxConfig *config, const Area *area, const char *file, const char *name,
                   const char *description, SandboxError *error);
/* Into an empty area, which the caller drops on failure. `description` becomes the snapshot's, or NULL. */
int snapshot_read(const SandboxConfig *config, const char *file, const Area *area, Arena *arena,
                  const char **description, SandboxError *error);
int snapshot_describe(const SandboxConfig *config, const char *file, char **json, SandboxError *error);

#endif
