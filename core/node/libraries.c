/* Node exports its own OpenSSL, nghttp2, zlib and mbedTLS. The system's libcurl or libgit2 would bind to those, in
 * place of the versions that it was built for, and fail or crash. So they are loaded here, ahead of the plugins that
 * need them, in a way that makes each prefer its own dependencies. The plugins themselves cannot be loaded so: they
 * would miss the program's `environ`. */
#include "node/call.h"

#include <dlfcn.h>
#include <pthread.h>

/* install.mjs gives the libraries that the plugins name, each followed by a comma. */
#ifndef PLUGIN_LIBRARIES
#define PLUGIN_LIBRARIES
#endif

static void load(void)
{
#ifdef RTLD_DEEPBIND
    static const char *const names[] = {PLUGIN_LIBRARIES NULL};
    /* Under another allocator, such as a preloaded jemalloc, they would free its blocks with libc's free(). */
    void *libc = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
    if (!libc || dlsym(libc, "memalign") != dlsym(RTLD_DEFAULT, "memalign"))
        return;
    /* If one is missing, the plugin that needs it says so. */
    for (const char *const *name = names; *name; name++)
        dlopen(*name, RTLD_LAZY | RTLD_LOCAL | RTLD_DEEPBIND);
#endif
}

void libraries_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
}
