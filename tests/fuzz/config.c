/* The config and its schema: an option's key and value, and then a layer. */
#include "config/config.h"
#include "fuzz.h"

SEEDS(
    SEED("limits.memory\n1.5G\n// note\n{\"backend\": \"namespace\", \"limits\": {\"timeout\": \"10m\", \"cpus\": 0.5, "
         "\"best_effort\": [\"memory\"]}, \"paths\": {\"read\": [{\"path\": \"~/a\", \"optional\": true}]}}"),
    SEED(
        "env\nA=b\n{\"env\": {\"CI\": \"true\"}, \"network\": {\"allow\": [\"@npm\"]}, \"secrets\": [\"KEY@a.test\"]}"),
    SEED("paths.write\n/a:/b\n{\"runtimes\": {\"x\": {\"run\": [\"x\"], \"file\": \"a.x\"}}, \"plugins\": {\"audit\": "
         "{\"a\": 1}}}"),
    SEED("network.publish\n80:8080\n{\"packages\": {\"pip\": [\"a==1\"]}, \"name\": \"box\", \"run_as\": \"me\"}"));

void fuzz(Input *input)
{
    AUTO(config_scope) SandboxConfig *config = cordon_config_new();
    const char *key = fuzz_line(input), *value = fuzz_line(input);
    cordon_config_set(config, key, value, NULL, &input->error);
    AUTO_FREE char *before = cordon_config_describe(config);
    int status = cordon_config_add_json(config, input->text, "layer", &input->error);
    AUTO_FREE char *after = cordon_config_describe(config), *one = cordon_config_get(config, key);
    assert(status == 0 || text_equal(before, after));
    fuzz_expect_json(after);
}
