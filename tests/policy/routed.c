/* Usage: routed TOOL ARGUMENTS. Calls a tool that requires the sandbox if it is named shell. */
#include <cordon/cordon.h>
#include <cordon/policy.h>
#include <stdio.h>
#include <stdlib.h>

static int body(void *context, const char *input, char **output, SandboxError *error)
{
    (void)context, (void)input, (void)output;
    return cordon_fail(error, CORDON_E_INVALID, 0, "the body ran");
}

int main(int argc, char **argv)
{
    SandboxConfig *config = cordon_config_new();
    SandboxPolicy *policy = NULL;
    Sandbox *sandbox = NULL;
    SandboxError error = {.message = "give a tool and its arguments"};
    char *output = NULL;
    int failed = argc != 3 || cordon_config_set(config, "tools.requireSandbox", "shell", NULL, &error) ||
                 cordon_config_policy(config, &policy, &error) || cordon_open(config, &sandbox, &error) ||
                 cordon_policy_call_tool(policy, &(SandboxHostTool){argv[1], body, NULL, cordon_run_route, sandbox},
                                         argv[2], &output, &error);
    puts(failed ? error.message : output);
    free(output);
    cordon_close(sandbox);
    cordon_policy_free(policy);
    cordon_config_free(config);
    return 0;
}
