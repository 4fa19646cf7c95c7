/* The `namespace` backend: Linux namespaces, made directly, with no root, setuid program or daemon. */
#include "linux/local.h"

static uint64_t guarantees(const SandboxSetup *setup, uint64_t limits)
{
    /* An idmapped mount shows a single owner. */
    const SandboxSpec *spec = setup->spec;
    bool asked = spec->account_count || setup->survey;
    uint64_t bits = isolated_guarantees(setup, limits);
    if (asked && !spec->store && !spec->workspace && identity_has_range())
        bits |= CORDON_ENFORCES_ACCOUNTS;
    return bits;
}

static const Key keys[] = {{"cgroup", KEY_PATH}, {"share", KEY_TEXT}, {0}};
static const LocalKind kind = {.place = "backends.namespace",
                               .keys = keys,
                               .size = sizeof(Namespaced),
                               .abilities = ISOLATED_ABILITIES,
                               .guarantees = guarantees,
                               .start = namespaced_start,
                               .stop = namespaced_stop,
                               .begin = namespaced_begin};

LOCAL_PLUGIN(kind, "namespace", "Linux namespaces, seccomp and cgroups")
