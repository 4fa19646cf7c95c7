/* Everything in libcordon. The tables of services have headers of their own. */
#ifndef CORDON_H
#define CORDON_H

#include <cordon/cache.h>
#include <cordon/checkpoint.h>
#include <cordon/command.h>
#include <cordon/context.h>
#include <cordon/files.h>
#include <cordon/held.h>
#include <cordon/named.h>
#include <cordon/plugin.h>
#include <cordon/policy.h>
#include <cordon/pool.h>
#include <cordon/question.h>
#include <cordon/running.h>
#include <cordon/sandbox.h>
#include <cordon/tools.h>

/* Such as "0.2.0". */
CORDON_API const char *cordon_version(void);

#endif
