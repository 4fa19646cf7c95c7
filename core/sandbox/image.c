/* An image, for a backend that takes one as a directory. The `images` service unpacks it. */
#include "config/keys.h"
#include "sandbox/sandbox.h"
#include "util/error.h"
#include "util/path.h"
#include "util/text.h"
#include "util/variables.h"
#include "workspace/workspace.h"

#include <cordon/images.h>
#include <fnmatch.h>

static const char *const policies[] = {
    [CORDON_PULL_MISSING] = "missing", [CORDON_PULL_ALWAYS] = "always", [CORDON_PULL_NEVER] = "never", NULL};

const Key image_keys[] = {
    {"pull", KEY_CHOICE, .choices = policies, .fallback = "\"missing\""},
    {"max_size", KEY_BYTES, .fallback = "\"32G\""},
    {"max_files", KEY_COUNT, .fallback = "2000000"},
    {"timeout", KEY_DURATION, .fallback = "\"30s\""},
    {"ca_file", KEY_PATH},
    {"plain_http", KEY_TEXT, KEY_LIST},
    {0},
};

/* By its spelling alone: sandboxed code could put a directory named `debian` in the working directory. */
static bool is_path(const char *name)
{
    static const char *const files[] = {"*.tar", "*.tgz", "*.tar.gz", "*.tar.xz", "*.tar.bz2", "*.tar.zst", NULL};
    EACH_STRING(pattern, files)
        if (!strchr(name, ':') && fnmatch(*pattern, name, FNM_CASEFOLD) == 0)
            return true;
    return *name && strchr("/.~", *name);
}

static const char *full_name(Arena *arena, const SandboxConfig *config, const char *name)
{
    const char *origin = config_origin(config, "image");
    return is_path(name) ? path_absolute(arena, origin && *origin == '/' ? path_parent(arena, origin) : NULL, name)
                         : name;
}

static int obtain(Sandbox *sandbox, SandboxError *error)
{
    SHOW_PROGRESS("fetching the image");
    Arena *arena = &sandbox->spec.arena;
    const SandboxConfig *config = sandbox->config;
    SandboxImageOrder order = {.size = sizeof order,
                               .config = config,
                               .name = full_name(arena, config, sandbox->spec.abi.image),
                               .most_bytes = (uint64_t)config_amount(config, "images.max_size"),
                               .most_files = (uint64_t)config_amount(config, "images.max_files"),
                               .patience_ms = config_amount(config, "images.timeout"),
                               .ca_file = config_text(config, "images.ca_file"),
                               .plain_http = json_strings(arena, config_value(config, "images.plain_http")).items,
                               .say = progress_say,
                               .advance = progress_add};
    for (size_t i = 0; policies[i]; i++)
        order.pull = text_equal(policies[i], config_text(config, "images.pull")) ? i : order.pull;
    if (!order.name || arena->failed)
        return cordon_fail(error, CORDON_E_CONFIG, errno, "find it");
    if (!(sandbox->images = cordon_service(config, "images", sizeof *sandbox->images, error)) ||
        !(sandbox->image = sandbox->images->obtain(&order, error))) {
        /* The backend is not at fault, so no other is tried. */
        error->code = error->code == CORDON_E_UNAVAILABLE ? CORDON_E_IO : error->code;
        return -1;
    }
    return 0;
}

/* A directory is shown whole, and no rule for paths reaches into it. */
static int check_root(Sandbox *sandbox, const char *root, SandboxError *error)
{
    Arena *arena = &sandbox->spec.arena;
    Strings closed = workspace_hidden(arena, sandbox);
    const char *home = path_home(arena);
    strings_extend(arena, &closed, (const char *const[]){"/", home ? path_real(arena, home) : NULL, NULL});
    EACH_STRING(path, closed.items)
        if (path_within(*path, root))
            return cordon_fail(error, CORDON_E_CONFIG, 0, "it holds '%s', which a sandbox must not see", *path);
    return arena->failed ? fail_memory(error) : 0;
}

int image_prepare(Sandbox *sandbox, SandboxError *error)
{
    SandboxSpec *spec = &sandbox->spec.abi;
    spec->image_root = NULL;
    if (!spec->image || !(sandbox->facts.abilities & CORDON_CAN_IMAGE_ROOT))
        return 0;
    if (!sandbox->image && (obtain(sandbox, error) < 0 || check_root(sandbox, sandbox->image->root, error) < 0))
        return cordon_fail_within(error, "the image '%.300s'", spec->image);
    spec->image_root = sandbox->image->root;
    return 0;
}

const char *const *image_variables(Sandbox *sandbox)
{
    return sandbox->spec.abi.image_root ? variables_of_image(&sandbox->spec.arena, sandbox->image->env) : NULL;
}

void image_release(Sandbox *sandbox)
{
    if (sandbox->image)
        sandbox->images->release(sandbox->image);
}
