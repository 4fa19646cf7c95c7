/* A file's extended attributes in the `user` namespace, as JSON: each name, with its value in base64. */
#include "base/base64.h"
#include "base/error.h"
#include "base/json-message.h"
#include "base/text.h"
#include "files/workspace.h"

#include <sys/xattr.h>

/* Linux's limit, for a value and for the list of names. */
enum { LONGEST = 65536 };

#ifdef __APPLE__
#define flistxattr(fd, names, size) flistxattr(fd, names, size, 0)
#define fgetxattr(fd, name, value, size) fgetxattr(fd, name, value, size, 0, 0)
#define fsetxattr(fd, name, value, size, flags) fsetxattr(fd, name, value, size, 0, flags)
#define fremovexattr(fd, name) fremovexattr(fd, name, 0)
#endif

/* An overlay keeps its own under the second prefix. */
static bool is_users(const char *name)
{
    return text_after(name, "user.") && !text_after(name, "user.overlay.");
}

int attributes_read(int fd, char **json, SandboxError *error)
{
    *json = NULL;
    if (flistxattr(fd, NULL, 0) <= 0)
        return 0;
    AUTO_FREE char *names = malloc(LONGEST);
    AUTO_FREE char *value = malloc(LONGEST);
    if (!names || !value)
        return fail_memory(error);
    JsonWriter writer = {0};
    json_begin(&writer, NULL, '{');
    ssize_t total = flistxattr(fd, names, LONGEST);
    for (ssize_t at = 0; at < total; at += (ssize_t)strlen(names + at) + 1) {
        if (!is_users(names + at))
            continue;
        ssize_t size = fgetxattr(fd, names + at, value, LONGEST);
        if (size >= 0)
            json_put_base64(&writer, names + at, value, (size_t)size);
    }
    json_end(&writer, '}');
    return json_deliver(&writer, json, error);
}

int attributes_write(int fd, const char *json, SandboxError *error)
{
    AUTO_JSON cJSON *attributes = message_parse(json, strlen(json), error);
    if (!attributes)
        return -1;
    const cJSON *each;
    cJSON_ArrayForEach(each, attributes) {
        AUTO_BUFFER Buffer value = {0};
        bool removes = cJSON_IsNull(each);
        bool has_value = cJSON_IsString(each) && base64_decode(&value, each->valuestring);
        if (!each->string || !is_users(each->string) || (!removes && !has_value))
            return cordon_fail(error, CORDON_E_INVALID, 0, "an attribute is named user.NAME, and is base64 or null");
        if (removes) {
            fremovexattr(fd, each->string);
            continue;
        }
        if (fsetxattr(fd, each->string, buffer_text(&value), value.size, 0) < 0)
            return cordon_fail(error, errno == ENOTSUP ? CORDON_E_UNSUPPORTED : CORDON_E_IO, errno,
                               "set the attribute '%.300s'", each->string);
    }
    return 0;
}

/* The sandbox's whole file system, with its user's rights. The caller closes the descriptor. */
static int open_whole(Sandbox *sandbox, FileTree *tree, SandboxError *error)
{
    *tree = workspace_of(sandbox)->tree;
    tree->fd = workspace_open_root(sandbox, tree);
    tree->root = "/";
    tree->rules = (FileRules){0};
    if (tree->fd < 0)
        return cordon_fail(error, CORDON_E_UNSUPPORTED, 0, "the %s backend gives no way to a file's attributes",
                           sandbox->backend.plugin.name);
    return tree->fd;
}

static int open_regular(const FileTree *tree, const char *path, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    ResolvedPath resolved;
    const char *absolute = files_command_path(&arena, tree->sandbox, path, error);
    if (!absolute || file_tree_locate(&arena, tree, absolute, true, &resolved, error) < 0)
        return -1;
    if (resolved.entry.type != CORDON_FILE)
        return file_fail(error, resolved.entry.type ? EINVAL : ENOENT, "use the attributes of", path);
    AUTO_FD int parent = direct_open(tree->fd, resolved.path, plain_parent_size(resolved.path), false);
    int fd = -1;
    if (parent >= 0)
        fd = openat(parent, direct_leaf(resolved.path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return file_fail(error, errno, "use the attributes of", path);
    return fd;
}

int cordon_file_attributes(Sandbox *sandbox, const char *path, const char *changes, char **json, SandboxError *error)
{
    SandboxError unwanted;
    if (!error)
        error = &unwanted;
    FileTree tree;
    *json = NULL;
    AUTO_FD int root = open_whole(sandbox, &tree, error);
    if (root < 0)
        return -1;
    if (changes && files_announce_given(sandbox, "write", path, NULL, CORDON_AS_COMMAND, error) < 0)
        return -1;
    AS_OWNER(&tree);
    AUTO_FD int fd = open_regular(&tree, path, error);
    if (fd < 0 || (changes && attributes_write(fd, changes, error) < 0))
        return -1;
    return attributes_read(fd, json, error);
}
