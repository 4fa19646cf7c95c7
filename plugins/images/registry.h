/* An image on a registry, by the OCI distribution protocol. */
#ifndef CORDON_IMAGES_REGISTRY_H
#define CORDON_IMAGES_REGISTRY_H

#include "common/http-client.h"
#include "common/image-reference.h"
#include "images/images.h"

#include <stdatomic.h>

typedef struct Registry {
    Source source;
    ImageReference reference;
    HttpClient http;
    const char *origin; /* SCHEME://HOST */

    pthread_mutex_t lock; /* of the login, which a download may have to renew */
    Arena login_arena;
    const char *authorization; /* the header; or NULL */
    bool has_credentials;

    atomic_bool cancelled;
    struct Downloads *downloads;
} Registry;

/* Takes a reply's body, a piece at a time. */
typedef int (*Receive)(void *context, const void *data, size_t size, SandboxError *error);

/* registry.c. Opening makes no request. */
void registry_open(Registry *registry, const SandboxImageOrder *order, Arena *arena, const ImageReference *reference);
void registry_close(Registry *registry);
int registry_resolve(Registry *registry, Manifest *manifest, SandboxError *error);
/* `kind` is "manifests" or "blobs". Safe from several threads at once, after registry_resolve(). */
int registry_get(Registry *registry, const char *kind, const char *name, Receive receive, void *context,
                 SandboxError *error);

/* download.c: fills the cache entry at `path`, unpacking each layer while later ones arrive. */
int registry_unpack(Registry *registry, const Manifest *manifest, const char *path, SandboxError *error);

#endif
