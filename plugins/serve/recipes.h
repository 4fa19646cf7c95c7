/* The templates that clients make, by a snapshot or a build. Each is a record in the tenant's catalog:
 *
 *   {"id", "name", "created", "builds": {BUILD: recipe}, "tags": {TAG: BUILD}}
 *
 * A build has a checkpoint of its name, and lasts while a tag names it. Its recipe says what else a sandbox needs:
 *
 *   base      the operator's template, whose policy applies
 *   env       variables for every command
 *   image     in place of that template's, or absent
 *   limits    lower ones, as texts
 *   user, cwd for commands that name none
 *   start     a command that each sandbox starts, with the variables in `build_env`
 *   ready     a command that succeeds once that has done so
 *   sandbox   for a snapshot, the one that it was taken of
 *   created
 *
 * A box's copy also has "template_id" and "template_name". Clients name a build as NAME or ID, and then :TAG or :BUILD,
 * where the tag "default" may be left out. */
#ifndef CORDON_SERVE_RECIPES_H
#define CORDON_SERVE_RECIPES_H

#include "serve/http.h"

#define DEFAULT_TAG "default"

enum { MOST_TAGS = 100, MOST_BUILD_VARIABLES = 256 };

/* What a new sandbox starts from. */
typedef struct Start {
    const Template *origin;
    cJSON *recipe;  /* NULL for one of the operator's templates */
    int checkpoint; /* -1 likewise */
} Start;

#define NO_START ((Start){.checkpoint = -1})

int start_find(Tenant *tenant, const char *reference, Start *start, SandboxError *error);
void start_free(Start *start);

typedef struct Reference {
    const char *name, *tag;
} Reference;

/* Splits NAME[:TAG]. */
Reference reference_parse(Arena *arena, const char *text);
/* Fails unless a client may give a template that name and tag. */
int reference_check(const Tenant *tenant, Reference reference, SandboxError *error);
/* The id of the record's build with that tag or id; or NULL. */
const char *recipe_build_of(const cJSON *record, const char *tag);

/* Fails unless the operator lets the tenant use that image. */
int recipe_check_image(const Tenant *tenant, const char *image, SandboxError *error);

/* The recipe for a snapshot of the box; NULL if memory ran out. */
cJSON *recipe_of_box(const Box *box);

/* Finds the id of the template with that name, or makes one with no builds. The name may be NULL. */
int recipe_reserve(Tenant *tenant, const char *name, char id[static BOX_ID_SIZE], SandboxError *error);
/* Removes such a template again if it still has no build. */
void recipe_abandon(Tenant *tenant, const char *id);

typedef struct NewBuild {
    const char *template_id, *id;
    const char *const *tags;
    cJSON *recipe;
} NewBuild;

/* Saves the files as that build, and moves the tags to it. The second is for box_hold_still(). */
int recipe_add(Tenant *tenant, const NewBuild *build, Source source, SandboxError *error);
int recipe_publish(Box *box, void *new_build, SandboxError *error);

/* Under the catalog's lock: stores a changed copy of a record, without the builds that no tag names. */
int recipe_store(Tenant *tenant, cJSON *record, SandboxError *error);

#endif
