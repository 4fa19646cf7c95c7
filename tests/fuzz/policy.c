/* A whole policy, and the arguments of a call that it routes. */
#include "policy/policy.h"
#include "fuzz.h"

SEEDS(SEED("{\"source\": \"1\", \"args\": [\"a\"]}\n{\"tools\": {\"deny\": [\"rm_*\"], \"requireSandbox\": \"run\", "
           "\"routes\": {\"run\": {\"code\": \"source\", \"language\": \"python\"}}}}"),
      SEED("{\"cmd\": [\"ls\"], \"stdin\": \"\", \"workdir\": \"a\"}\n{\"network\": {\"allow\": [\"@npm\", {\"host\": "
           "\"a.test\", \"methods\": [\"GET\"], \"paths\": [\"/a/*\"]}], \"resolve\": {\"a.test\": \"192.0.2.1\"}}, "
           "\"secrets\": [\"KEY@a.test\", {\"env\": \"B\", \"hosts\": [\"a.test\"], \"prefix\": \"sk-\"}]}"));

void fuzz(Input *input)
{
    const char *arguments = fuzz_line(input);
    const SandboxDestination to = {"a.test", "192.0.2.1", "GET", "/a/b", 443};
    AUTO(policy_scope) SandboxPolicy *policy = NULL;
    AUTO_FREE char *route = NULL;
    SandboxDecision decision;
    if (cordon_policy_parse(input->text, &policy, &input->error) < 0)
        return;
    cordon_policy_check_host(policy, &to, &decision);
    cordon_policy_check_secret(policy, "KEY", &to, &decision);
    cordon_policy_check_tool(policy, "run", arguments, &decision);
    cordon_policy_pinned_address(policy, to.host);
    if (cordon_policy_route(policy, "run", arguments, &route, &input->error) == 0)
        fuzz_expect_json(route);
}
