/* YAML as a JSON tree, through libyaml. */
#ifndef CORDON_KUBERNETES_YAML_READ_H
#define CORDON_KUBERNETES_YAML_READ_H

#include "base/json.h"

/* Reads the first document. Scalars are text, but for null, true and false. An empty document is null. A failure is
 * CORDON_E_CONFIG, and gives the line. */
cJSON *yaml_read(const char *text, size_t size, SandboxError *error);

#endif
