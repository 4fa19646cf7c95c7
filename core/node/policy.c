/* Policies. Their validators, listener and asker are JavaScript's, so a check never runs on its thread. */
#include "node/call.h"

static int release_policy(void *policy, SandboxError *error)
{
    (void)error;
    cordon_policy_free(policy);
    return 0;
}

static const ResourceKind policy_kind = {'Y', release_policy};

static Value read_decision(const SandboxDecision *decision)
{
    return VALUES(value_number(decision->allowed), value_number(decision->must_sandbox),
                  value_number(decision->must_inspect), value_text(decision->reason), value_text(decision->message));
}

/* Only an answer, and an empty one, lets the call pass. */
static int validate(void *listener, const char *tool, const char *arguments, SandboxError *error)
{
    Value answer = bridge_ask(listener, VALUES(value_text("validate"), value_text(tool), value_text(arguments)), -1);
    int status = 0;
    if (!answer.data)
        status = cordon_fail(error, CORDON_E_INVALID, 0, "its validator failed");
    else if (answer.size)
        status = cordon_fail(error, CORDON_E_INVALID, 0, "%.900s", answer.data);
    value_free(&answer);
    return status;
}

static void hear(void *listener, const SandboxPolicyEvent *event)
{
    bridge_tell(listener, VALUES(value_text("decision"), value_text(event->kind), value_text(event->subject),
                                 value_text(event->arguments), read_decision(event->decision)));
}

/* After the settings come the policy's listener, and then the pattern and the listener of each validator. */
static int add_callbacks(Call *call, SandboxPolicyBuilder *builder)
{
    cordon_policy_set_asker(builder, settings_ask, object_at(call, 1));
    if (cordon_policy_add_listener(builder, hear, object_at(call, 1), &call->error) < 0)
        return -1;
    for (size_t i = 2; i < call->arguments.count; i += 2) {
        Value pair = {VALUE_LIST, .items = &call->arguments.items[i], .count = call->arguments.count - i};
        if (call_check(&pair, "tL", &call->error) < 0)
            return -1;
        if (cordon_policy_add_validator(builder, text_at(call, i), validate, object_at(call, i + 1), &call->error) < 0)
            return -1;
    }
    return 0;
}

static int build_with(Call *call, const SandboxConfig *config)
{
    SandboxPolicyBuilder *builder = cordon_policy_builder_new();
    if (!builder)
        return call_fail_memory(call);
    SandboxPolicy *policy;
    int status = cordon_policy_add_config(builder, config, &call->error);
    if (status == 0)
        status = add_callbacks(call, builder);
    if (status == 0)
        status = cordon_policy_build(builder, &policy, &call->error);
    cordon_policy_builder_free(builder);
    return call_give_object(call, status, &policy_kind, &policy);
}

static int build(Call *call)
{
    return settings_use(call, build_with);
}

static int check_tool(Call *call)
{
    SandboxDecision decision;
    cordon_policy_check_tool(object_at(call, 0), text_at(call, 1), text_at(call, 2), &decision);
    call->result = read_decision(&decision);
    return 0;
}

static int check_host(Call *call)
{
    if (number_at(call, 5) > UINT16_MAX)
        return cordon_fail(&call->error, CORDON_E_INVALID, 0, "a port is at most 65535");
    SandboxDestination place = {text_at(call, 1), text_at(call, 2), text_at(call, 3), text_at(call, 4),
                                (uint32_t)number_at(call, 5)};
    const char *secret = text_at(call, 6);
    SandboxDecision decision;
    if (secret)
        cordon_policy_check_secret(object_at(call, 0), secret, &place, &decision);
    else
        cordon_policy_check_host(object_at(call, 0), &place, &decision);
    call->result = read_decision(&decision);
    return 0;
}

static int choose_body(void *call, const char *arguments, char **output, SandboxError *error)
{
    (void)call, (void)arguments, (void)output, (void)error;
    return 0;
}

static int choose_sandbox(void *context, const char *route, char **output, SandboxError *error)
{
    (void)output, (void)error;
    Call *call = context;
    call->result = value_text(route);
    return 0;
}

/* Passes the library's tool wrapper, and leaves the running to JavaScript. Gives the route, or nothing for the body. */
static int admit(Call *call)
{
    SandboxHostTool tool = {text_at(call, 1), choose_body, call, choose_sandbox, call};
    char *output;
    return cordon_policy_call_tool(object_at(call, 0), &tool, text_at(call, 2), &output, &call->error);
}

const Operation policy_operations[] = {
    {"policy", "cL", build},
    {"checkTool", "Yt?t", check_tool},
    {"checkHost", "Yt?t?t?tn?t", check_host},
    {"admit", "Ytt", admit},
    {0},
};
