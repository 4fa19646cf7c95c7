/* What the config's network settings mean for the spec. */
#include "sandbox/spec.h"
#include "util/text.h"

int network_add(Spec *spec, SandboxError *error)
{
    (void)error;
    const char *mode = config_text(spec->config, "network.mode");
    spec->abi.network = text_equal(mode, "all") ? CORDON_NETWORK_ALL : CORDON_NETWORK_NONE;
    if (spec->abi.network != CORDON_NETWORK_ALL && (mode || !cJSON_IsTrue(config_value(spec->config, "unconfined"))))
        spec->abi.needs |= CORDON_ENFORCES_NETWORK;
    return 0;
}
