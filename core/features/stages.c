/* The stages of a sandbox, in the order in which they open. */
#include "base/error.h"
#include "contexts/contexts.h"
#include "features/agent.h"
#include "features/bucket.h"
#include "features/features.h"
#include "files/workspace.h"
#include "running/questions.h"
#include "running/running.h"
#include "runtimes/prebuilt.h"
#include "runtimes/warm.h"
#include "sandbox/pool.h"
#include "state/held.h"
#include "state/home.h"
#include "state/state.h"

#include <cordon/running.h>

static const Stage *const stages[] = {
    &ceiling_stage, /* first, so that it judges what the user asked for, and not what the stages add */
    &running_stage,
    &questions_stage,
    &held_stage, /* before every stage that may hold something, so that it reports that */
    &guards_stage,
    &toolchains_stage,
    &agent_program_stage,
    &home_stage, /* before the wrappers, whose placeholders follow from its seed */
    &secret_sources_stage,
    &ssh_stage,
    &env_file_stage,
    &git_roots_stage,
    &wrappers_stage, /* after the core's own part of the spec, to which wrappers add */
    &roots_stage,
    &secret_copies_stage,  /* after the wrappers, which make the placeholders */
    &registries_stage,     /* likewise */
    &dry_run_report_stage, /* around the workspace's list of changes, to which it adds */
    &workspace_stage,      /* before every stage that works on files */
    &out_stage,
    &store_stage,
    &dry_run_stage,
    &git_settings_stage,
    &image_stage,
    &packages_stage, /* after the image, for whose interpreter they are installed */
    &buckets_stage,
    &placements_stage, /* after every stage that changes the rules for paths */
    &agent_settings_stage,
    &agent_login_stage,
    &seed_stage,        /* the last that changes files, since it undoes only its own failure */
    &build_cache_stage, /* after every stage that hands the backend its rules, as are the next two */
    &volumes_stage,
    &prebuilt_stage,
    &warm_stage,
    &contexts_stage,
    &runtimes_stage,
    &search_stage,
    &guards_thread_stage,
    &listener_stage,
    NULL,
};

/* An installer opens while another sandbox is half open. With no stage for packages, it cannot start a third. */
static const Stage *const installer_stages[] = {
    &guards_stage, &toolchains_stage, &wrappers_stage, &workspace_stage, &image_stage, NULL,
};

int installer_open(const SandboxConfig *given, const char *layer, const char *origin, Sandbox **installer,
                   SandboxError *error)
{
    static const char *const kept[] = {"backends", "plugins", "plugin_dirs", "wrappers", "toolchains",
                                       "image",    "images",  "audit",       NULL};
    AUTO(config_scope) SandboxConfig *config = cordon_config_clone(given);
    if (!config)
        return fail_memory(error);
    config_keep_only(config, kept);
    if (cordon_config_add_json(config, layer, origin, error) < 0)
        return -1;
    return sandbox_open(config, installer_stages, installer, error);
}

int cordon_open(const SandboxConfig *config, Sandbox **sandbox, SandboxError *error)
{
    return sandbox_open(config, stages, sandbox, error);
}

int cordon_pool_open(const SandboxConfig *config, size_t ready, SandboxPool **pool, SandboxError *error)
{
    return pool_open(config, stages, ready, pool, error);
}

int cordon_attach(const SandboxConfig *config, const char *which, Sandbox **sandbox, SandboxError *error)
{
    /* The holder has the rest. These are for the calls on files. */
    static const Stage *const attached_stages[] = {
        &attached_stage, &held_stage, &workspace_stage, &out_stage, &search_stage, NULL,
    };
    SandboxError unwanted;
    if (!error)
        error = &unwanted;
    *sandbox = NULL;
    return attach_open(config, attached_stages, which, sandbox, error);
}

int cordon_backends(const SandboxConfig *config, char **json, SandboxError *error)
{
    return sandbox_survey(config, stages, json, error);
}
