/* A dry run: commands work on a stand-in for the user's directory. */
#ifndef CORDON_WORKSPACE_DRY_RUN_H
#define CORDON_WORKSPACE_DRY_RUN_H

#include "util/scratch.h"
#include "workspace/workspace.h"

/* From the best to the one that every backend can take. */
typedef enum DryWay {
    DRY_OVERLAY,     /* the backend keeps the writes in a layer of its own */
    DRY_HOST_COPY,   /* a copy on the host, under the same rules, and at the same path where there are mounts */
    DRY_PRIVATE_COPY /* a copy in the backend's private workspace */
} DryWay;

typedef struct DryRun {
    DryWay way;
    Spec given;    /* as it was before the way changed it */
    bool changed;  /* by the way that is being tried */
    Area original; /* the user's directory, which is only read */
    Area upper;    /* the overlay's layer; its `fd` is -1 for a copy */
    Scratch scratch;
    const char *copy;
} DryRun;

/* dry-run-changes.c */
/* Where the overlay's layer takes the place of what the directory has, in order, and none beneath another. */
int dry_run_masks(const DryRun *dry, Arena *arena, Strings *masks, SandboxError *error);
/* Those of the paths whose content in the area is the same as in the user's directory. */
Strings dry_run_unchanged(const DryRun *dry, Arena *arena, const Area *area, const Strings *paths);

/* dry-run.c, once the backend is up: fills a private copy, and gives the workspace's area the directory's rules. */
int dry_run_open(Sandbox *sandbox, SandboxError *error);
void dry_run_free(DryRun *dry);

#endif
