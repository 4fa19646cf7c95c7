/* The OCI bundle that runsc is given. */
#ifndef CORDON_GVISOR_BUNDLE_H
#define CORDON_GVISOR_BUNDLE_H

#include "monitor/monitor.h"

/* Where the inner kernel finds the guest. */
#define GUEST_INSIDE CORDON_DIRECTORY "/guest"

/* The text of config.json, for the outer plan. */
const char *bundle_describe(Monitor *monitor, const GuestSetup *outer);

#endif
