/* The places in the private home and /tmp where tools keep their caches, as conf/caches.json lists them.
 *
 * A place exists only once a tool has made it, as on a host. So a tool's first run fills a plain directory, which is
 * copied to the workspace's cache as the sandbox closes. Later sandboxes get a link there. */
#ifndef CORDON_STATE_BUILD_PLACES_H
#define CORDON_STATE_BUILD_PLACES_H

#include "sandbox/sandbox.h"

typedef struct Place {
    const char *name; /* in the cache */
    const char *path; /* as commands see it */
} Place;

typedef struct Places {
    const char *cache;       /* where commands see the cache's files */
    const char *probed_home; /* which CORDON_PATH_IN_HOME rules start from */
    LIST(Place) vacant;      /* those that a tool may yet make, and that are then worth keeping */
} Places;

/* Links each place that the cache holds, and lists the others. */
int places_link(Sandbox *sandbox, Places *places, SandboxError *error);
/* Copies the vacant places that have been filled since. */
void places_keep(Sandbox *sandbox, const Places *places);

#endif
