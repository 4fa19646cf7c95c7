/* Trees of files, on the host or in a sandbox, and the two routes to them: a directory descriptor, or tar streams
 * through `execute`. A copy is a walk of one tree that feeds a writer on another.
 *
 * Paths here are plain: see plain-path.h. Only file_tree_locate() follows links. The routes fail on one that has
 * appeared since. */
#ifndef CORDON_FILES_FILE_TREE_H
#define CORDON_FILES_FILE_TREE_H

#include "base/arena.h"
#include "files/item.h"
#include "files/plain-path.h"
#include "sandbox/progress.h"

#include <fcntl.h>

#define ALL_LEVELS UINT32_MAX

/* For a directory that is only searched. */
#ifdef O_PATH
#define OPEN_SEARCH (O_PATH | O_DIRECTORY | O_CLOEXEC)
#else
#define OPEN_SEARCH (O_RDONLY | O_DIRECTORY | O_CLOEXEC)
#endif

typedef struct FileRule {
    const char *path;
    uint32_t access; /* a SandboxAccess */
} FileRule;
typedef LIST(FileRule) FileRules;

typedef struct FileTree {
    Sandbox *sandbox;  /* NULL on the host */
    const char *root;  /* absolute, as commands see it */
    int fd;            /* borrowed; -1 for the tar route */
    uint32_t uid, gid; /* whom to act as on `fd`; CORDON_NO_ID for the caller */
    FileRules rules;
    uint64_t groups; /* bit N: also a member of the group `gid` + 1 + N */
    bool ours;       /* no user's own directory, so a whole walk may change modes to get in */
    bool as_command; /* for a call under CORDON_AS_COMMAND */
    bool goes_in;    /* it is the source of a copy for a sandbox, so a walk shows git's configs without credentials */
} FileTree;

/* Returns a SandboxStep, or -1. */
typedef int (*Take)(void *context, Item *item, SandboxError *error);

typedef struct Walk {
    Take take;
    void *context;
    uint32_t levels;
    bool contents;   /* files can be read. Without it, items come in the order of path_compare() */
    bool hard_links; /* further names of a file come with `same_as` */
    bool stamps;     /* and `take` touches no file, so it may run as the tree's owner */
    bool whole;      /* what cannot be read is an error, or at least comes as `unreadable` */
    /* May be NULL. A regular file of a name that it refuses may be left out, which saves looking at it. */
    bool (*wants)(void *context, const char *name);
    /* May be NULL. On the descriptor route, it hears of a directory's names before any of them is taken. */
    int (*enter)(void *context, const char *directory, const Strings *names, SandboxError *error);
    bool reports_unreadable; /* what a walk that is not whole would leave out comes as `unreadable` */
} Walk;

/* Where a path leads, once its links have been followed. */
typedef struct ResolvedPath {
    FileTree tree;
    const char *path;
    size_t present;     /* how much of the path is existing directories above it */
    SandboxEntry entry; /* its type is 0 if nothing is there */
} ResolvedPath;

typedef struct Writer Writer;

typedef struct WriteStyle {
    bool fresh_times; /* files are dated now */
    bool find_holes;  /* zeros from a stream become holes */
    bool atomic;      /* a new file appears only once it is complete, as a replaced one always does */
    bool inherits;    /* a file takes the group and attributes of the one that it replaces */
    bool restores;    /* a directory that is there takes the item's mode and time */
} WriteStyle;

typedef struct Route {
    /* Goes down the path while it names directories. Gives the last part that it looked at, as `present` and
     * `entry`. */
    int (*probe)(Arena *arena, ResolvedPath *resolved, SandboxError *error);
    int (*walk)(const FileTree *tree, const char *path, const Walk *walk, SandboxError *error);
    /* Walks each path alone, with `below` as the path. One that has gone is left out. */
    int (*pick)(const FileTree *tree, const Strings *paths, const Walk *walk, SandboxError *error);
    Writer *(*open_writer)(const ResolvedPath *resolved, WriteStyle style, SandboxError *error);
    int (*move)(const ResolvedPath *from, const ResolvedPath *to, SandboxError *error);
    /* Gives a regular file a further name in its own directory. */
    int (*link)(const ResolvedPath *resolved, const char *name, SandboxError *error);
    int (*remove)(const ResolvedPath *resolved, bool recursive, SandboxError *error);
    /* From the last entry to the first, since a closed directory bars the way to what it holds. */
    int (*set_modes)(const FileTree *tree, const SandboxEntry *entries, size_t count, SandboxError *error);
} Route;

/* Makes each item at its `below`, beneath the resolved path. Set-id bits, sticky bits and special files are dropped. */
struct Writer {
    Take take; /* its context is the writer */
    int (*finish)(Writer *writer, SandboxError *error);
    void (*close)(Writer *writer);
};

static inline void writer_close(Writer *writer)
{
    writer->close(writer);
}
DEFINE_SCOPE(writer, Writer *, writer_close)

extern const Route direct_route, stream_route;

static inline const Route *route_of(const FileTree *tree)
{
    if (tree->fd >= 0)
        return &direct_route;
    return &stream_route;
}

static inline ResolvedPath file_tree_top(const FileTree *tree)
{
    return (ResolvedPath){.tree = *tree, .path = "", .entry.type = CORDON_DIRECTORY};
}

/* file-tree.c */
FileTree file_tree_on_host(const char *root, int fd);
/* Adds the rule if its absolute path lies in the tree. */
void file_tree_add_rule(Arena *arena, FileTree *tree, const char *path, uint32_t access);
uint32_t file_tree_access(const FileTree *tree, const char *path);
/* Fails unless the path may be changed; with `deep`, all beneath it too. */
int file_tree_check_writable(const FileTree *tree, const char *path, bool deep, SandboxError *error);
/* A path that leads outside fails with EXDEV. A missing one is no failure. */
int file_tree_locate(Arena *arena, const FileTree *tree, const char *path, bool follow, ResolvedPath *resolved,
                     SandboxError *error);
int file_tree_copy(const ResolvedPath *from, const ResolvedPath *to, WriteStyle style, SandboxError *error);
/* Removes each plain path that is there, with all beneath it. */
int file_tree_remove_all(const FileTree *tree, const Strings *paths, SandboxError *error);
/* Writes one item at the resolved path. */
int file_tree_put(const ResolvedPath *resolved, Item *item, WriteStyle style, SandboxError *error);

/* Picks the error's code by `cause`, an errno. */
int file_fail(SandboxError *error, int cause, const char *action, const char *path);
/* Copies the cause to the caller's error, which may be NULL. Returns -1. */
int file_pass_error(SandboxError *error, const SandboxError *cause);
/* identity.c: acting as a tree's owner, on this thread alone. To do so again meanwhile costs nothing. */
typedef struct Identity {
    bool changed, regrouped;
    uint32_t uid, gid;
    const FileTree *acting;
    int group_count;
    gid_t few[16], *many; /* its groups */
} Identity;

Identity identity_assume(const FileTree *tree);
void identity_restore(Identity *before);
#define AS_OWNER(tree) AUTO(identity_restore) __attribute__((unused)) Identity identity_ = identity_assume(tree)

/* attributes.c. On the tar route, these do nothing. */
/* Gives the open file the group, access list and user attributes of the regular file of that name, if there is one. */
void attributes_inherit(int parent, const char *name, int heir);
void attributes_pass_on(const ResolvedPath *old, const ResolvedPath *heir);
/* How many further hard links the file has. */
uint64_t attributes_other_names(const ResolvedPath *resolved);

/* user-attributes.c. The text is to be freed, and is NULL for a file with no attributes. */
int attributes_read(int fd, char **json, SandboxError *error);
int attributes_write(int fd, const char *json, SandboxError *error);

/* git-credentials.c. If the item is a repository's config with credentials, gives it a `text` without them. Failure is
 * -1 with errno. */
int git_credentials_strip(int directory, const char *name, Item *item, Buffer *text);

/* direct.c */
/* Opens the directory at the first `size` bytes of the path, through no link; with `make`, making what is missing. */
int direct_open(int base, const char *path, size_t size, bool make);
/* The same for the directory above an absolute path. */
int direct_open_parent(const char *path, bool make);
/* Fills in the item, whose link's text goes to `text`. Failure is -1 with errno. */
int direct_describe(int directory, const char *name, Item *item, Buffer *text);
int direct_walk(const FileTree *tree, const char *path, const Walk *walk, SandboxError *error);
int direct_pick(const FileTree *tree, const Strings *paths, const Walk *walk, SandboxError *error);
Writer *direct_open_writer(const ResolvedPath *resolved, WriteStyle style, SandboxError *error);
/* paired-write.c: the same on two threads. A file may be written, or fail, as late as `finish`. */
Writer *paired_open_writer(const ResolvedPath *resolved, WriteStyle style, SandboxError *error);

#endif
