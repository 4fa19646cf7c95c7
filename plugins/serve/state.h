/* What the server keeps on its disk, in format 1:
 *
 *   lock                  held with flock() by the server that uses the directory
 *   stopped               there while none does, if the last one shut down in order
 *   KIND/ID/record.json   with "format", "id" and "tenant". The thing exists once this does
 *   KIND/ID/NAME.tar      a checkpoint: a sandbox's files, or those of one build of a template
 *   volumes/ID/files/     the content of one of the operator's volumes
 *
 * A file is written as a draft, flushed, and then renamed, so a kill leaves the old one or the new. */
#ifndef CORDON_SERVE_STATE_H
#define CORDON_SERVE_STATE_H

#include "serve/box.h"

enum { STATE_FORMAT = 1 };

/* Names one thing's directory. */
typedef struct Stored {
    Tenant *tenant;
    Kind kind;
    const char *id;
} Stored;

/* Picks the directory if the operator named none, hides it from sandboxes, and takes its lock. */
int state_open(Server *server, SandboxConfig *config, const char *given, SandboxError *error);
/* The first comes once all is loaded, and the second once all is saved. */
int state_mark_in_use(Server *server, SandboxError *error);
void state_mark_stopped(Server *server);
void state_close(Server *server);

/* Gives each record to `take`, and clears away what a kill left half made. One that cannot be used is reported and left
 * where it is, but one of a later format stops the start. */
int state_load(Server *server, Kind kind, int (*take)(Tenant *tenant, const cJSON *record, SandboxError *error),
               SandboxError *error);

/* Adds the members that every record has. */
int state_put_record(Stored stored, cJSON *record, SandboxError *error);
int state_remove(Stored stored, SandboxError *error);

/* It counts against the tenant's quota, which only a server that is shutting down may exceed. */
int state_put_checkpoint(Stored stored, const char *name, Source source, SandboxError *error);
int state_open_checkpoint(Stored stored, const char *name, SandboxError *error);
void state_remove_checkpoint(Stored stored, const char *name);
/* Removes the checkpoints that are not named by a member of `kept`. */
void state_prune_checkpoints(Stored stored, const cJSON *kept);

/* volume-store.c. `given` is the tenant's setting, or NULL. The place is hidden from the config's sandboxes. */
int volumes_take_place(Tenant *tenant, SandboxConfig *config, const char *given, SandboxError *error);
int volume_make(const Tenant *tenant, const char *id, SandboxError *error);
/* Both give NULL after failing. The second moves the files aside, to a path that the caller then removes. */
const char *volume_path(Arena *arena, const Tenant *tenant, const char *id, SandboxError *error);
const char *volume_discard(Arena *arena, const Tenant *tenant, const char *id, SandboxError *error);

/* catalog.c: a tenant's templates, volumes and secrets. Each is a record, in memory and on the disk. All but the first
 * two need the tenant's `catalog_lock`. */
int catalog_load(Server *server, SandboxError *error);
void catalog_free(Tenant *tenant);
/* By its id or its name; or NULL. */
const cJSON *catalog_find(const Tenant *tenant, Kind kind, const char *which);
/* A record with a new id, which is not yet in the catalog; or NULL. The name may be NULL. */
cJSON *catalog_new(const Tenant *tenant, Kind kind, const char *name, SandboxError *error);
/* Stores a copy, in place of any with that id. */
int catalog_put(Tenant *tenant, Kind kind, const cJSON *record, SandboxError *error);
int catalog_remove(Tenant *tenant, Kind kind, const cJSON *record, SandboxError *error);

#endif
