/* Hosts, addresses, ranges and request paths: a rule, and a destination to check against it. */
#include "fuzz.h"
#include "policy/policy.h"

SEEDS(SEED("*.a.test:443\nB.a.test.:443\n192.0.2.1\n/a/%2e%2e/b;c?d\n/a/*"),
      SEED("10.0.0.0/8\n[::ffff:10.0.0.1]:80\n64:ff9b::a00:1\n/a%2Fb//c\\..\n*b*"),
      SEED("fc00::/7\n0x7f.1\n::1\n*\n/"));

void fuzz(Input *input)
{
    const char *rule = fuzz_line(input), *name = fuzz_line(input), *address = fuzz_line(input),
               *path = fuzz_line(input);
    SandboxHost host, again;
    Readings readings;
    path_readings(input->arena, path, &readings);
    glob_matches(input->text, path, true);
    cordon_host_parse(input->data, input->size, &host, NULL);
    if (cordon_host_parse(name, strlen(name), &host, &input->error) < 0)
        return;
    assert(cordon_host_parse(host.name, strlen(host.name), &again, NULL) == 0 && text_equal(host.name, again.name));

    AUTO(builder_scope) SandboxPolicyBuilder *builder = cordon_policy_builder_new();
    AUTO(policy_scope) SandboxPolicy *allows = NULL, *both = NULL;
    SandboxDestination to = {host.name, *address ? address : NULL, "GET", path, host.port};
    if (cordon_policy_add(builder, "network.allow", rule, &input->error) < 0 ||
        cordon_policy_build(builder, &allows, &input->error) < 0)
        return;
    cordon_policy_check_host(allows, &to, &(SandboxDecision){0});
    /* Whatever is not known yet may pass, so both ends of the destination are given. */
    to.port = to.port ? to.port : 443;
    if (to.address && cordon_policy_add(builder, "network.deny", rule, &input->error) == 0 &&
        cordon_policy_build(builder, &both, &input->error) == 0)
        assert(!cordon_policy_check_host(both, &to, NULL));
}
