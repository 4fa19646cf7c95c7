/* The tools that a model gets. */
#include "node/call.h"

static int save_tools(void *tools, SandboxError *error)
{
    return cordon_tools_save(tools, error);
}

static int release_tools(void *tools, SandboxError *error)
{
    int status = cordon_tools_save(tools, error);
    cordon_tools_close(tools);
    return status;
}

static int release_tool_call(void *watch, SandboxError *error)
{
    (void)error;
    cordon_tool_call_free(watch);
    return 0;
}

static void cancel_tool_call(void *watch)
{
    cordon_tool_call_cancel(watch);
}

static const ResourceKind tools_kind = {'T', release_tools, .save = save_tools};
static const ResourceKind tool_call_kind = {'K', release_tool_call, cancel_tool_call};

static int give_tools(Call *call, SandboxTools *tools)
{
    if (optional_object_at(call, 1))
        cordon_tools_add_policy(tools, object_at(call, 1));
    return call_give_object(call, 0, &tools_kind, &tools);
}

static int open_with(Call *call, const SandboxConfig *config)
{
    SandboxTools *tools;
    if (cordon_tools_open(config, &tools, &call->error) < 0)
        return -1;
    return give_tools(call, tools);
}

static int open_tools(Call *call)
{
    return settings_use(call, open_with);
}

static int attach_tools(Call *call)
{
    SandboxTools *tools;
    if (cordon_tools_attach(object_at(call, 0), &tools, &call->error) < 0)
        return -1;
    return give_tools(call, tools);
}

static int list_tools(Call *call)
{
    call->result = value_take_text(cordon_tools_list(object_at(call, 0)));
    return 0;
}

static int get_instructions(Call *call)
{
    call->result = value_take_text(cordon_tools_instructions(object_at(call, 0)));
    return 0;
}

static void report_progress(void *listener, const char *text)
{
    bridge_tell(listener, VALUES(value_text(text)));
}

static int make_tool_call(Call *call)
{
    SandboxToolCall *watch = cordon_tool_call_new();
    if (watch && optional_object_at(call, 0)) {
        watch->progress = report_progress;
        watch->context = object_at(call, 0);
    }
    if (watch)
        watch->to_the_end = number_at(call, 1);
    return call_give_object(call, 0, &tool_call_kind, &watch);
}

static int call_tool(Call *call)
{
    SandboxToolResult *result;
    if (cordon_tools_call(object_at(call, 0), text_at(call, 1), text_at(call, 2), object_at(call, 3), &result,
                          &call->error) < 0)
        return -1;
    Value images = {VALUE_LIST};
    for (size_t i = 0; i < result->image_count; i++)
        value_add(&images, VALUES(value_text(result->images[i].data), value_text(result->images[i].type)));
    call->result =
        VALUES(value_text(result->json), value_text(result->text), images, value_number((double)result->status));
    cordon_tool_result_free(result);
    return 0;
}

const Operation tool_operations[] = {
    {"openTools", "c?Y", open_tools},
    {"attachTools", "S?Y", attach_tools},
    {"listTools", "T", list_tools},
    {"instructions", "T", get_instructions},
    {"toolCall", "?Ln", make_tool_call},
    {"callTool", "Tt?tK", call_tool},
    {0},
};
