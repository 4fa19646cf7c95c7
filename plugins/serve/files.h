/* What the file APIs share. They use the core's file calls under CORDON_AS_COMMAND, since envd reaches every path with
 * a command's rights. */
#ifndef CORDON_SERVE_FILES_H
#define CORDON_SERVE_FILES_H

#include "serve/http.h"

/* Relative paths and ~ start at the home directory. No path at all is the template's directory, if it has one. */
const char *call_path(Call *call, const char *path);

/* Begins a visit of the call's sandbox, or refuses. Declare the visit with AUTO_VISIT. */
int call_enter(Call *call, Visit *visit);

/* Describes what the path leads to, as a visit of its own. */
int box_stat(Box *box, const char *path, SandboxEntry *entry, SandboxError *error);

enum { MOST_LEVELS = 4096, NS_PER_MS = 1000000 };

/* The path that was asked for, and then what lies beneath it, in order. The texts are in the call's arena. */
typedef struct Listing {
    Call *call;
    LIST(SandboxDetails) entries;
    size_t held; /* bytes of memory */
} Listing;

/* During a visit. On success, the listing has at least the path itself. */
int read_listing(Listing *listing, const char *path, uint32_t levels, int flags);

/* metadata.c. The first gives the attributes that the call's headers ask for, or NULL after refusing. The others need a
 * visit. */
cJSON *metadata_read(Call *call);
int metadata_replace(Call *call, const char *path, const cJSON *attributes);
void metadata_put(JsonWriter *json, const Box *box, const char *path);

/* Refuses with what a file call said of the path. */
int refuse_path(Call *call, const char *path, const SandboxError *error);
/* The same for a path that must be there: one that leads through a file, or round in a loop, is missing too. */
int refuse_lookup(Call *call, const char *path, const SandboxError *error);
int refuse_not_directory(Call *call, const char *path);

#endif
