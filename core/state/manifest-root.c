/* A manifest's `root`: where commands see the private workspace. */
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "state/manifest.h"

int manifest_check_place(const char *path, SandboxError *error)
{
    static const char *const reserved[] = {"/etc", "/proc", "/dev", "/sys", "/run", "/sandbox", NULL};
    static const char *const needed[] = {"/tmp", "/var/tmp", NULL};
    if (*path != '/' || strstr(path, "/../") || text_equal(path_last_part(path), ".."))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "'%.400s' must be absolute, with no ..", path);
    bool is_taken = false;
    EACH_STRING(each, reserved)
        is_taken |= path_within(path, *each);
    EACH_STRING(each, needed)
        is_taken |= path_within(*each, path);
    /* Many images keep their project in /usr/src. */
    if (is_taken || (grants_is_system(path) && !path_within(path, "/usr/src")))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "the sandbox has its own '%.400s'; pick another path", path);
    return 0;
}

int manifest_read_root(Sandbox *sandbox, const char *given, SandboxError *error)
{
    Spec *spec = &sandbox->spec;
    const char *root = given;
    if (*given == '/')
        root = path_join(&spec->arena, "/", given);
    if (text_equal(root, "/workspace") || text_equal(root, spec->abi.workspace))
        return 0;
    if (spec->abi.workspace)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "--workspace is at its own path, not at '%.400s'", given);
    manifest_of(sandbox)->root = root;
    return manifest_check_place(root, error);
}

int manifest_fit_root(Sandbox *sandbox, SandboxError *error)
{
    const char *root = manifest_of(sandbox)->root;
    const Spec *spec = &sandbox->spec;
    if (!root)
        return 0;
    if (!(sandbox->facts.abilities & CORDON_CAN_MOVE_WORKSPACE))
        return cordon_fail(error, CORDON_E_REFUSED, 0,
                           "the %s backend cannot put the workspace at '%.400s'; drop the manifest's root",
                           sandbox->backend.plugin.name, root);
    if (path_within(sandbox->facts.home, root))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "the manifest's root '%.400s' would cover the home", root);
    if (grants_is_system(root) && !spec->abi.image)
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "the manifest's root '%.400s' lies among the host's own files; use an --image", root);
    for (size_t i = 0; i < spec->paths.count; i++) {
        const SandboxPath *rule = &spec->paths.items[i];
        if (rule->access != CORDON_HIDE && (path_within(root, rule->target) || path_within(rule->target, root)))
            return cordon_fail(error, CORDON_E_CONFIG, 0, "the manifest's root '%.400s' overlaps the host's '%.400s'",
                               root, rule->target);
    }
    sandbox->facts.workspace = root;
    return 0;
}
