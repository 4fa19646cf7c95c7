/* Finds a distribution's kernel, and makes the initrd for it. */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "guest/machine.h"
#include "vm/vm.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>

#define IMAGE_PREFIX "vmlinuz-"

enum { LARGEST_FILE = 64 << 20, READ_CHUNK = 1 << 16 };

typedef struct Module {
    const char *path; /* beneath kernel/, with no suffix */
    bool is_needed;   /* otherwise only some versions have it */
    bool is_for_network;
} Module;

/* Each after those that it uses. */
static const Module modules[] = {
    {"drivers/virtio/virtio_ring", true},
    {"drivers/virtio/virtio", true},
    {"drivers/virtio/virtio_mmio", true},
    {"drivers/char/virtio_console", true},
    {"fs/netfs/netfs"},
    {"fs/fscache/fscache"},
    {"net/9p/9pnet", true},
    {"net/9p/9pnet_virtio", true},
    {"fs/9p/9p", true},
    {"lib/dim/dimlib", .is_for_network = true},
    {"net/core/failover", .is_for_network = true},
    {"drivers/net/net_failover", .is_for_network = true},
    {"drivers/net/virtio_net", true, .is_for_network = true},
};

/* Returns the module's file; "" if it is part of the kernel; or NULL. */
static const char *find_module(Arena *arena, const char *directory, const char *path)
{
    EACH_STRING(suffix, ((const char *const[]){"", ".xz", ".zst", ".gz", NULL})) {
        const char *file = arena_format(arena, "%s/kernel/%s.ko%s", directory, path, *suffix);
        if (access(file, F_OK) == 0)
            return file;
    }
    AUTO_BUFFER Buffer built_in = {0};
    io_read_file(AT_FDCWD, path_join(arena, directory, "modules.builtin"), &built_in, LARGEST_FILE);
    if (strstr(buffer_text(&built_in), arena_format(arena, "kernel/%s.ko\n", path)))
        return "";
    return NULL;
}

/* They are beside it, as in a package that was only unpacked: ROOT/boot/vmlinuz-VERSION has ROOT/lib/modules/VERSION.
 */
static const char *modules_of(Arena *arena, const char *kernel)
{
    const char *version = text_after(path_last_part(kernel), IMAGE_PREFIX);
    const char *root = path_parent(arena, path_parent(arena, kernel));
    EACH_STRING(place, ((const char *const[]){"lib/modules", "usr/lib/modules", NULL})) {
        const char *directory = path_join(arena, path_join(arena, root, *place), version ? version : "?");
        if (access(directory, F_OK) == 0)
            return directory;
    }
    /* Arch and Fedora keep the kernel among its modules. */
    return path_parent(arena, kernel);
}

static int check_kernel(Arena *arena, const char *kernel, SandboxError *error)
{
    if (access(kernel, R_OK) < 0)
        return cordon_fail(
            error, CORDON_E_UNAVAILABLE, errno,
            "set backends.vm.kernel to a kernel that you may read, such as one from an unpacked package; "
            "read '%s'",
            kernel);
    const char *directory = modules_of(arena, kernel);
    for (const Module *module = modules; module < modules + COUNT(modules); module++)
        if (module->is_needed && !module->is_for_network && !find_module(arena, directory, module->path))
            return cordon_fail(error, CORDON_E_UNAVAILABLE, 0,
                               "the kernel '%s' has no module %s in '%s'; install your distribution's general kernel, "
                               "such as linux-image-amd64, or set backends.vm.kernel",
                               kernel, path_last_part(module->path), directory);
    return 0;
}

/* The newest that will do. */
static const char *find_installed(Arena *arena, SandboxError *error)
{
    cordon_fail(error, CORDON_E_UNAVAILABLE, 0,
                "there is no kernel in /boot; install your distribution's, such as linux-image-amd64, or set "
                "backends.vm.kernel");
    Strings candidates = {0};
    const struct dirent *entry;
    AUTO_DIR DIR *installed = path_list(arena, "/lib/modules");
    while ((entry = path_next(arena, installed))) {
        strings_add(arena, &candidates, arena_format(arena, "/boot/" IMAGE_PREFIX "%s", entry->d_name));
        strings_add(arena, &candidates, arena_format(arena, "/lib/modules/%s/vmlinuz", entry->d_name));
    }
    const char *best = NULL;
    EACH_STRING(candidate, candidates.items) {
        bool is_newer = !best || strverscmp(*candidate, best) > 0;
        if (is_newer && access(*candidate, F_OK) == 0 && check_kernel(arena, *candidate, error) == 0)
            best = *candidate;
    }
    return best;
}

int kernel_find(Machine *machine, SandboxError *error)
{
    Arena *arena = &machine->monitor.arena;
    const char *named = json_text(machine->monitor.options, "kernel");
    const char *real = named ? path_real(arena, named) : NULL;
    if (named && !real)
        return cordon_fail(error, CORDON_E_UNAVAILABLE, errno, "backends.vm.kernel: find '%s'", named);
    if (named && check_kernel(arena, real, error) < 0)
        return -1;
    machine->kernel = named ? real : find_installed(arena, error);
    if (!machine->kernel)
        return -1;
    machine->modules = modules_of(arena, machine->kernel);
    return 0;
}

DEFINE_SCOPE(reader, struct archive *, archive_read_free)
DEFINE_SCOPE(writer, struct archive *, archive_write_free)
DEFINE_SCOPE(entry, struct archive_entry *, archive_entry_free)

/* Not every kernel can unpack its own modules. */
static int read_unpacked(const char *path, Buffer *content, SandboxError *error)
{
    AUTO(reader_scope) struct archive *reader = archive_read_new();
    if (!reader)
        return fail_memory(error);
    archive_read_support_filter_gzip(reader);
    archive_read_support_filter_xz(reader);
    archive_read_support_filter_zstd(reader);
    archive_read_support_format_raw(reader);
    struct archive_entry *entry;
    la_ssize_t size = -1;
    if (archive_read_open_filename(reader, path, READ_CHUNK) == ARCHIVE_OK &&
        archive_read_next_header(reader, &entry) == ARCHIVE_OK)
        size = 1;
    while (size > 0 && content->size < LARGEST_FILE) {
        char *room = buffer_reserve(content, READ_CHUNK);
        if (!room)
            return fail_memory(error);
        size = archive_read_data(reader, room, READ_CHUNK);
        if (size > 0)
            buffer_commit(content, (size_t)size);
    }
    if (size != 0)
        return cordon_fail(error, CORDON_E_SETUP, 0, "read '%s': %s", path,
                           size < 0 ? archive_error_string(reader) : "it is too large");
    return 0;
}

static int add_file(struct archive *writer, const char *name, const char *path, SandboxError *error)
{
    AUTO_BUFFER Buffer content = {0};
    if (read_unpacked(path, &content, error) < 0)
        return -1;
    AUTO(entry_scope) struct archive_entry *entry = archive_entry_new();
    if (!entry)
        return fail_memory(error);
    archive_entry_set_pathname(entry, name);
    archive_entry_set_mode(entry, S_IFREG | 0755);
    archive_entry_set_nlink(entry, 1);
    archive_entry_set_size(entry, (la_int64_t)content.size);
    if (archive_write_header(writer, entry) != ARCHIVE_OK || archive_write_data(writer, content.data, content.size) < 0)
        return cordon_fail(error, CORDON_E_SETUP, 0, "make the initrd: %s", archive_error_string(writer));
    return 0;
}

static la_ssize_t collect(struct archive *writer, void *buffer, const void *data, size_t size)
{
    (void)writer;
    buffer_add(buffer, data, size);
    return (la_ssize_t)size;
}

int kernel_make_initrd(Machine *machine, Buffer *initrd, SandboxError *error)
{
    Arena *arena = &machine->monitor.arena;
    AUTO(writer_scope) struct archive *writer = archive_write_new();
    if (!writer || archive_write_set_format_cpio_newc(writer) != ARCHIVE_OK ||
        archive_write_open(writer, initrd, NULL, collect, NULL) != ARCHIVE_OK)
        return fail_memory(error);
    if (add_file(writer, "init", machine->monitor.guest, error) < 0)
        return -1;
    int number = 0;
    for (const Module *module = modules; module < modules + COUNT(modules); module++) {
        const char *file = find_module(arena, machine->modules, module->path);
        if (!file || !*file || (module->is_for_network && !machine->is_online))
            continue;
        if (add_file(writer, arena_format(arena, MACHINE_MODULE, number++), file, error) < 0)
            return -1;
    }
    archive_write_close(writer);
    return buffer_check(initrd, error);
}
