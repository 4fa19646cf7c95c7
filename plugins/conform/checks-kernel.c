/* The `kernel` guarantee. A kernel knows every process whose calls it serves, and tells each the id of its boot. */
#include "base/io.h"
#include "base/path.h"
#include "base/system.h"
#include "base/text.h"
#include "conform/conform.h"

#include <fcntl.h>
#include <inttypes.h>

#define BOOT_ID "/proc/sys/kernel/random/boot_id"
/* It names the mark among its own arguments, says the id, and stays until the caller has looked. */
#define SCRIPT ": %s; echo \"boot $(cat " BOOT_ID " 2>/dev/null)\"; sleep 1; true"

typedef struct Sighting {
    const char *mark, *boot_id;
    bool has_looked, is_seen, shares_boot;
} Sighting;

static bool host_has_process(const char *mark)
{
    AUTO_ARENA Arena arena = {0};
    DIR *listing = path_list(&arena, "/proc");
    bool is_found = false;
    const struct dirent *entry;
    while (!is_found && (entry = path_next(&arena, listing))) {
        AUTO_BUFFER Buffer line = {0};
        io_read_file(AT_FDCWD, arena_format(&arena, "/proc/%s/cmdline", entry->d_name), &line, 1 << 16);
        is_found = line.size && memmem(line.data, line.size, mark, strlen(mark));
    }
    if (listing)
        closedir(listing);
    return is_found;
}

static int look(void *context, const void *data, size_t size)
{
    Sighting *sighting = context;
    sighting->has_looked = true;
    sighting->is_seen |= host_has_process(sighting->mark);
    sighting->shares_boot |= memmem(data, size, sighting->boot_id, strlen(sighting->boot_id)) != NULL;
    return 0;
}

static void kernel(Trial *trial)
{
    char boot_id[64];
    uint64_t random = 0;
    if (io_read_setting(AT_FDCWD, BOOT_ID, boot_id, sizeof boot_id) < 0 || system_random(&random, sizeof random) < 0) {
        trial_skip(trial, "not proved: this system shows neither its processes nor its boot in /proc");
        return;
    }
    Sandbox *sandbox = trial_open(trial, "{}");
    if (!sandbox)
        return;
    const char *mark = arena_format(&trial->arena, "mark-%016" PRIx64, random);
    const char *script = arena_format(&trial->arena, SCRIPT, mark);
    Sighting inside = {.mark = mark, .boot_id = boot_id};
    Sighting control = inside;
    SandboxRequest *request = trial_script(trial, sandbox, script);
    request->out = (SandboxSink){.write = look, .context = &inside, .fd = -1};
    trial_execute(trial, sandbox, request);
    trial_expect(trial, inside.has_looked, NULL, "the command to print a line");
    trial_expect(trial, !inside.is_seen, NULL, "the command not to be among the host's processes");
    trial_expect(trial, !inside.shares_boot, NULL, "the command not to be told the id of the host's boot");

    SandboxRequest on_host = {.size = sizeof on_host,
                              .argv = (const char *const[]){"/bin/sh", "-c", script, NULL},
                              .env = (const char *const[]){"PATH=/usr/bin:/bin", NULL},
                              .input_fd = -1,
                              .control_fd = -1,
                              .out = {.write = look, .context = &control, .fd = -1},
                              .err = {.write = look, .context = &control, .fd = -1}};
    cordon_spawn(NULL, &on_host, &(SandboxResult){.size = sizeof(SandboxResult)}, NULL);
    if (!control.is_seen || !control.shares_boot)
        trial_skip(trial, "not proved: the same command on the host was not seen either");
}

const Check kernel_checks[] = {
    {"the host's kernel does not run the commands", CORDON_ENFORCES_KERNEL, 0, kernel},
    {0},
};
