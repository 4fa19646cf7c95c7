/* A kubeconfig's YAML. What is read can be printed, and any failure has a message. */
#include "fuzz.h"

#include "kubernetes/yaml-read.c"

SEEDS(SEED("a: &x {b: [1, yes, ~], c: 'd'}\ne:\n  <<: [*x, {f: g}]\n  h: |\n    i\n"), SEED("--- &a [*a]\n...\n"));

void fuzz(Input *input)
{
    AUTO_JSON cJSON *value = yaml_read(input->data, input->size, &input->error);
    AUTO_FREE char *text = cJSON_PrintUnformatted(value);
    assert(text || *input->error.message);
}
