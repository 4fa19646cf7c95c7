/* What outlives a sandbox: named sandboxes, homes, snapshots and held changes. Also the list of those that run. */
#include "node/call.h"

static int give_list(Call *call, int (*list)(char **json, SandboxError *error))
{
    char *json;
    return call_give_text(call, list(&json, &call->error), &json);
}

static int list_running(Call *call)
{
    return give_list(call, cordon_running_list);
}

static int list_named(Call *call)
{
    return give_list(call, cordon_named_list);
}

static int list_homes(Call *call)
{
    return give_list(call, cordon_home_list);
}

static int list_held(Call *call)
{
    return give_list(call, cordon_held_list);
}

static int remove_named(Call *call)
{
    return cordon_named_remove(text_at(call, 0), &call->error);
}

static int remove_home(Call *call)
{
    return cordon_home_remove(text_at(call, 0), &call->error);
}

static int save_snapshot(Call *call)
{
    return cordon_snapshot_save(object_at(call, 0), text_at(call, 1), text_at(call, 2), &call->error);
}

static int collect_piece(void *context, const void *data, size_t size)
{
    value_add(context, value_bytes(data, size));
    return 0;
}

static int diff_with(Call *call, const SandboxConfig *config)
{
    call->result.kind = VALUE_LIST;
    SandboxSink sink = {collect_piece, &call->result, -1};
    int flags = number_at(call, 3) ? CORDON_DIFF_STAT : 0;
    return cordon_held_diff(config, text_at(call, 1), texts_at(call, 2), flags, &sink, &call->error);
}

static int diff_held(Call *call)
{
    return settings_use(call, diff_with);
}

static int apply_with(Call *call, const SandboxConfig *config)
{
    char *json;
    int status = cordon_held_apply(config, text_at(call, 1), texts_at(call, 2), NULL, NULL, &json, &call->error);
    return call_give_text(call, status, &json);
}

static int apply_held(Call *call)
{
    return settings_use(call, apply_with);
}

static int discard_held(Call *call)
{
    return cordon_held_discard(text_at(call, 0), texts_at(call, 1), &call->error);
}

const Operation state_operations[] = {
    {"listRunning", "", list_running},
    {"listNamed", "", list_named},
    {"listHomes", "", list_homes},
    {"listHeld", "", list_held},
    {"removeNamed", "t", remove_named},
    {"removeHome", "t", remove_home},
    {"saveSnapshot", "St?t", save_snapshot},
    {"diffHeld", "c?tln", diff_held},
    {"applyHeld", "c?tl", apply_held},
    {"discardHeld", "?tl", discard_held},
    {0},
};
