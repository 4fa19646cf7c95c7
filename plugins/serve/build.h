/* Builds of templates. A client asks for one, uploads the files that its steps copy, starts it, and polls its status.
 * The steps run in a sandbox under the tenant's policy, whose files then become a recipe's. See recipes.h. */
#ifndef CORDON_SERVE_BUILD_H
#define CORDON_SERVE_BUILD_H

#include "serve/recipes.h"

typedef enum BuildState { BUILD_WAITING, BUILD_RUNNING, BUILD_READY, BUILD_FAILED } BuildState;

typedef struct LogLine {
    int64_t time_ms;
    const char *level, *message;
} LogLine;

/* A tar of the files for one step. */
typedef struct Upload {
    const char *hash;
    int fd;
    int64_t size; /* in SHARE_SPOOL */
} Upload;

typedef struct Build {
    /* Fixed once it is listed. */
    Tenant *tenant;
    char id[BOX_ID_SIZE], template_id[BOX_ID_SIZE], upload_token[BOX_TOKEN_SIZE];
    Strings tags;
    int64_t memory_mb, cpu_count; /* 0 if the client named none */

    /* Fixed once it runs. */
    cJSON *order; /* the body of the call that started it */
    LIST(Upload) uploads;

    /* Under the tenant's `build_lock`, as all the rest is until it runs. */
    struct Build *next;
    Arena arena;
    BuildState state;
    int64_t forget_at; /* unless it runs */
    LIST(LogLine) log;
    size_t log_size;
    const char *failed_step, *failure;
} Build;

/* Its thread's body. */
void *build_run(void *build);
/* Under the lock. */
void build_drop_inputs(Build *build);

/* Forgets the builds that have waited, or been over, for an hour; or all. */
void builds_expire(Tenant *tenant, bool all);

#endif
