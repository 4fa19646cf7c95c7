/* Directory trees, worked on from descriptors. Failure is -1 or NULL, with errno. */
#ifndef CORDON_BASE_TREE_H
#define CORDON_BASE_TREE_H

#include "base/scope.h"

#include <dirent.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

DEFINE_SCOPE(dir, DIR *, closedir)
#define AUTO_DIR AUTO(dir_scope)

/* Does not follow a final link. */
DIR *tree_list(int directory, const char *name);
/* Skips "." and "..". With NULL, errno is 0 unless the listing was cut short. */
const struct dirent *tree_next(DIR *listing);

/* Makes each missing directory on the way to `path`, but not `path` itself. */
int tree_make_parents(int directory, const char *path, mode_t mode);

/* Makes a new file, and the directories above it. */
int tree_make_file(int directory, const char *path, const void *data, size_t size, mode_t mode);

/* Under root, gives a new file to the owner of `model`. Only root can do that, and only root needs to. */
int tree_give(int directory, const char *name, const struct stat *model);

typedef struct TreeSize {
    uint64_t bytes, files;
    bool is_partial; /* a directory was closed, or too deep */
} TreeSize;

/* Adds the room that a file or a tree takes on its disk. It follows no link. */
void tree_measure(int directory, const char *name, TreeSize *size);

/* Removes a file or a tree of any depth, unwritable directories too. It follows no link. Absence is success. */
int tree_remove(int directory, const char *name);
/* The same, but it stops part-way, with ETIMEDOUT, at a deadline of clock_us(). */
int tree_remove_until(int directory, const char *name, int64_t deadline);

#endif
