/* The OCI bundle that runsc is given. */
#ifndef CORDON_GVISOR_BUNDLE_H
#define CORDON_GVISOR_BUNDLE_H

#include "monitor/monitor.h"

/* The text of config.json, for the outer plan. */
const char *bundle_describe(Monitor *monitor, const GuestSetup *outer);

#endif
