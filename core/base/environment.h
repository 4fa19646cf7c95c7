/* Lists of NAME=VALUE, each NULL-terminated or NULL. */
#ifndef CORDON_BASE_ENVIRONMENT_H
#define CORDON_BASE_ENVIRONMENT_H

#include "base/arena.h"

/* Sorted by name, with the last value of each. The texts are borrowed. */
Strings environment_merge(Arena *arena, const char *const *base, const char *const *additions);

/* The last NAME=VALUE of the name, or NULL. The name may itself be followed by a value. */
const char *environment_entry(const char *const *variables, const char *name);
/* The last value of the name; NULL if there is none, or it is empty. */
const char *environment_find(const char *const *variables, const char *name);

void environment_add(Arena *arena, Strings *variables, const char *name, const char *value);

#endif
