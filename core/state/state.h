/* The stages that fill a workspace, keep it between runs, or spare the user's own. */
#ifndef CORDON_STATE_STATE_H
#define CORDON_STATE_STATE_H

#include "files/workspace.h"
#include "state/store.h"

extern const Stage store_stage, dry_run_stage, dry_run_report_stage, seed_stage, out_stage;
extern const Stage build_cache_stage, volumes_stage;
extern const Key state_keys[];

/* Its name is NULL unless the sandbox has one. */
Store *store_of(const Sandbox *sandbox);

/* Whether the backend's `create` failed over the workspace's cache, which the next attempt can do without. */
bool build_cache_has_failed(const Sandbox *sandbox, const SandboxError *error);

#endif
