/* A sandbox's files. A path is relative to the workspace, or absolute as commands see it. Links that stay inside the
 * workspace are followed. A path that leads outside, or is hidden or read-only, fails with CORDON_E_DENIED; a missing
 * one with CORDON_E_NOT_FOUND; the wrong kind of file with CORDON_E_INVALID. `os_error` tells more, as ENOTEMPTY.
 * A callback may not call into the sandbox unless its backend has CORDON_CAN_OVERLAP. */
#ifndef CORDON_FILES_H
#define CORDON_FILES_H

#include <cordon/sandbox.h>

enum SandboxFileFlag {
    CORDON_NO_FOLLOW = 1,    /* stat: describe a final link itself. Move and remove never follow one */
    CORDON_RECURSIVE = 2,    /* remove: a directory with all that it holds */
    CORDON_EXCLUSIVE = 4,    /* write, move, make: fail with EEXIST if the target is there */
    CORDON_ANYWHERE = 8,     /* accept ~ and paths outside the workspace; commands carry those, with their rights */
    CORDON_IGNORE_CASE = 16, /* search */
    CORDON_LITERAL = 32,     /* search: the pattern is plain text */
    /* Commands carry every path, also one in the workspace, and it is given back as an absolute path. A read goes on to
     * the file's end, whatever size it claims. A write may also go to a device, such as /dev/null. */
    CORDON_AS_COMMAND = 64,
    /* search: leave out what .gitignore files and .git/info/exclude name, unless `path` itself is ignored */
    CORDON_SKIP_IGNORED = 128,
    /* move: the file takes the group, access list and user attributes of the one that it replaces, as in a write */
    CORDON_KEEP_ATTRIBUTES = 256,
    CORDON_INTO = 512 /* copy: as for `cp`, a target that is a directory or ends in a slash gets the copy inside it */
};

enum SandboxFileType { CORDON_FILE = 1, CORDON_DIRECTORY, CORDON_LINK, CORDON_SPECIAL };

/* Frozen. */
typedef struct SandboxEntry {
    const char *path;   /* free of links: relative to the workspace, which is ".", or absolute outside it */
    const char *target; /* a link's text; otherwise NULL */
    uint32_t type;      /* a SandboxFileType */
    uint32_t mode;      /* permission bits */
    uint64_t size;      /* of a file; otherwise 0 */
    int64_t modified_ns;
} SandboxEntry;

/* A file as `stat` inside the sandbox sees it. Made by the core, and grows at its end. */
typedef struct SandboxDetails {
    uint64_t size;       /* of this structure */
    const char *below;   /* its path from the one that was asked for, which is "" itself */
    uint32_t type, mode; /* as in a SandboxEntry */
    uint64_t bytes;      /* also of a directory or a link */
    int64_t modified_ns; /* in whole seconds */
    const char *owner, *group;
    const char *target;                /* where a link leads in the end; otherwise NULL */
    uint32_t target_type, target_mode; /* of what is there; 0 if nothing is */
} SandboxDetails;

/* Frozen. */
typedef struct SandboxMatch {
    const char *path;
    const char *text; /* the line, without its ending */
    uint64_t line;    /* from 1 */
} SandboxMatch;

/* What a callback returns. Its argument lasts until then. Stopping is no failure. */
enum SandboxStep { CORDON_CONTINUE, CORDON_STOP, CORDON_SKIP /* the rest of this directory or file */ };

/* Up to `limit` bytes from `offset`, or all of them if `limit` is 0, with a NUL after. Release with free(). */
CORDON_API int cordon_read_file(Sandbox *sandbox, const char *path, uint64_t offset, uint64_t limit, int flags,
                                char **data, size_t *size, SandboxError *error);
/* The same into a sink. A `write` that returns -1 ends the reading, which is no failure. */
CORDON_API int cordon_read_file_to(Sandbox *sandbox, const char *path, uint64_t offset, int flags,
                                   const SandboxSink *sink, SandboxError *error);

/* Makes or replaces a file, and the directories above it. A `mode` of 0 keeps the file's own, or gives 0644. */
CORDON_API int cordon_write_file(Sandbox *sandbox, const char *path, const void *data, size_t size, uint32_t mode,
                                 int flags, SandboxError *error);
/* The same with the whole content of a regular file of the host. */
CORDON_API int cordon_write_file_from(Sandbox *sandbox, const char *path, int fd, uint32_t mode, int flags,
                                      SandboxError *error);

/* With the directories above it. */
CORDON_API int cordon_make_directory(Sandbox *sandbox, const char *path, int flags, SandboxError *error);

/* The entry is one block, to be released with free(). */
CORDON_API int cordon_stat_file(Sandbox *sandbox, const char *path, int flags, SandboxEntry **entry,
                                SandboxError *error);

/* What lies beneath a directory, `depth` levels down (0: the whole tree), by name, each directory before what it
 * holds. It follows no link on the way down. For a file, it gives that file. */
CORDON_API int cordon_list_files(Sandbox *sandbox, const char *path, uint32_t depth, int flags,
                                 int (*visit)(void *context, const SandboxEntry *entry), void *context,
                                 SandboxError *error);

/* The path itself, and then, in no order, what lies up to `levels` beneath it. It implies CORDON_AS_COMMAND, and needs
 * `stat` in the sandbox. The callback cannot skip. */
CORDON_API int cordon_describe_files(Sandbox *sandbox, const char *path, uint32_t levels, int flags,
                                     int (*visit)(void *context, const SandboxDetails *details), void *context,
                                     SandboxError *error);

/* A regular file's extended attributes, anywhere that commands reach: {"user.NAME": BASE64}, to be released with
 * free(), or NULL if it has none. `changes` may be NULL; it has the same form, where null removes one. This needs a
 * local backend with mounts of its own. */
CORDON_API int cordon_file_attributes(Sandbox *sandbox, const char *path, const char *changes, char **json,
                                      SandboxError *error);

/* For a sandbox that is about to be closed: makes each call under CORDON_AS_COMMAND fail with CORDON_E_LOST, now and
 * from now on. It may come from any thread. Without CORDON_CAN_SIGNALS, a command that is under way runs to its end. */
CORDON_API void cordon_cancel_files(Sandbox *sandbox);

/* Lines that match a POSIX extended regular expression, with Perl's \d, \w, \s, \b, \t and (?:, in a file or in the
 * text files beneath a directory, `.git` aside. Text is UTF-8, where a stray byte is one character, or
 * UTF-16 with a byte order mark. Of a line over 64 KiB, it gives the part that matched. A line over 256 MiB, or one on
 * which the pattern backtracks for seconds, fails with CORDON_E_LIMIT. `glob` may be NULL, and may hold ** and {a,b}.
 * It is matched against a file's name or, if it has a slash, the path below `path`. */
CORDON_API int cordon_search_files(Sandbox *sandbox, const char *path, const char *pattern, const char *glob, int flags,
                                   int (*visit)(void *context, const SandboxMatch *match), void *context,
                                   SandboxError *error);

/* `to` is the new name itself. The directories above it are made, and a file or link there is replaced. */
CORDON_API int cordon_move_file(Sandbox *sandbox, const char *from, const char *to, int flags, SandboxError *error);
/* Gives a regular file a further name, which must be free, in its own directory. */
CORDON_API int cordon_link_file(Sandbox *sandbox, const char *path, const char *name, int flags, SandboxError *error);
CORDON_API int cordon_remove_file(Sandbox *sandbox, const char *path, int flags, SandboxError *error);

/* Copy a file or a tree, with modes, times, links and holes. The target is the copy's own name; a directory there is
 * merged into, and a link is replaced. For cordon_copy_in(), NULL stands for the source's name. */
CORDON_API int cordon_copy_in(Sandbox *sandbox, const char *host_path, const char *path, SandboxError *error);
CORDON_API int cordon_copy_out(Sandbox *sandbox, const char *path, const char *host_path, SandboxError *error);

/* The same with flags, of which they take CORDON_ANYWHERE and CORDON_INTO. */
CORDON_API int cordon_copy_in_with(Sandbox *sandbox, const char *host_path, const char *path, int flags,
                                   SandboxError *error);
CORDON_API int cordon_copy_out_with(Sandbox *sandbox, const char *path, const char *host_path, int flags,
                                    SandboxError *error);

/* Changes over any span of time. For those of one command, set the request's `track_changes`. */
typedef struct SandboxBaseline SandboxBaseline;
CORDON_API int cordon_baseline_take(Sandbox *sandbox, SandboxBaseline **baseline, SandboxError *error);
CORDON_API void cordon_baseline_free(SandboxBaseline *baseline);
/* Each file and link that was added, modified or deleted since, by name. The callback may use the sandbox. */
CORDON_API int cordon_changes(Sandbox *sandbox, const SandboxBaseline *baseline,
                              int (*visit)(void *context, const SandboxChange *change), void *context,
                              SandboxError *error);

/* Copies the files that the result lists as added or modified into a directory of the host, which it makes. What it
 * holds back becomes a denial in the result. With no result, it only checks that the directory can be used. */
CORDON_API int cordon_copy_changes(Sandbox *sandbox, SandboxResult *result, const char *directory, SandboxError *error);

/* Frozen. */
typedef struct SandboxProgress {
    const char *activity; /* such as "copying in" */
    uint64_t files, bytes;
    uint64_t ended;
} SandboxProgress;

/* Hears, very often, how this thread's copies, saves and restores are going. NULL ends that. */
CORDON_API void cordon_watch_progress(void (*watch)(void *context, const SandboxProgress *progress), void *context);

#endif
