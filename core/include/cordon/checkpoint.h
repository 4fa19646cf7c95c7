/* A checkpoint holds all the files that are a sandbox's own: its home, a private workspace, its temporary directories,
 * and what it changed in an image that a local backend unpacked. Grants, volumes and processes are not in it. Files
 * keep their modes, times, links, holes and user attributes. Pause the sandbox first, so that they are of one moment.
 */
#ifndef CORDON_CHECKPOINT_H
#define CORDON_CHECKPOINT_H

#include <cordon/sandbox.h>

/* Whether the backend gives no direct way to the files. Commands then carry them, so the sandbox must not be paused. */
CORDON_API int cordon_checkpoint_needs_commands(Sandbox *sandbox);

/* Both borrow a regular file, and start at its offset. Restore into a sandbox in which nothing has run. */
CORDON_API int cordon_checkpoint_save(Sandbox *sandbox, int fd, SandboxError *error);
CORDON_API int cordon_checkpoint_restore(Sandbox *sandbox, int fd, SandboxError *error);

/* The two in one, with no file between them. */
CORDON_API int cordon_checkpoint_copy(Sandbox *from, Sandbox *to, SandboxError *error);

/* Shows a directory of the host at the absolute path `at`, writable. It must be one that the host program keeps for
 * sandboxes alone, and from which it runs nothing: unlike a grant, it has no guards and may lie in a hidden path. */
CORDON_API int cordon_config_add_volume(SandboxConfig *config, const char *directory, const char *at,
                                        SandboxError *error);

#endif
