#include "util/error.h"
#include "workspace/workspace.h"

Area workspace_beyond(Sandbox *sandbox, const char *root)
{
    Area area = area_on_host(root, -1);
    area.sandbox = sandbox;
    return area;
}

int workspace_prepare(Sandbox *sandbox, SandboxError *error)
{
    Spec *spec = &sandbox->spec;
    if (!(sandbox->workspace = arena_alloc(&spec->arena, sizeof(Workspace))))
        return fail_memory(error);
    for (size_t i = 0; i < spec->paths.count; i++)
        if (spec->paths.items[i].access == CORDON_HIDE)
            strings_add(&spec->arena, &sandbox->workspace->hidden, spec->paths.items[i].source);
    return 0;
}

int workspace_open(Sandbox *sandbox, SandboxError *error)
{
    Spec *spec = &sandbox->spec;
    const SandboxFacts *facts = &sandbox->facts;
    Area *area = &sandbox->workspace->area;
    *area = (Area){sandbox,
                   spec->abi.workspace ? spec->abi.workspace : facts->workspace,
                   (int)facts->workspace_fd,
                   facts->owner_uid,
                   facts->owner_gid,
                   .ours = !spec->abi.workspace};
    for (size_t i = 0; !area->ours && i < spec->paths.count; i++)
        if (!(spec->paths.items[i].flags & CORDON_PATH_ALIAS))
            area_add_rule(&spec->arena, area, spec->paths.items[i].source, spec->paths.items[i].access);
    for (size_t i = 0; !area->ours && i < spec->git_watches.count; i++)
        area_add_rule(&spec->arena, area, spec->git_watches.items[i].path, CORDON_READ);
    area->root = facts->workspace;
    return spec->arena.failed ? fail_memory(error) : 0;
}

int cordon_save(Sandbox *sandbox, SandboxError *error)
{
    (void)sandbox;
    (void)error;
    return 0;
}

void workspace_leave(Sandbox *sandbox)
{
    cordon_save(sandbox, NULL);
}

void workspace_free(Workspace *workspace)
{
    (void)workspace;
}
