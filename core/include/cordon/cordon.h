/* Everything in libcordon. */
#ifndef CORDON_H
#define CORDON_H

#include <cordon/files.h>
#include <cordon/named.h>
#include <cordon/plugin.h>
#include <cordon/sandbox.h>

/* Such as "0.1.0". */
CORDON_API const char *cordon_version(void);

#endif
