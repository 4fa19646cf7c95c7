/* `cordon prune` */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/quantity.h"
#include "base/text.h"
#include "base/tree.h"
#include "cli/cli.h"
#include <cordon/cache.h>

#include <fcntl.h>
#include <sys/stat.h>

typedef struct Pruning {
    JsonWriter json;
    const char *kind;
    bool dry;
    uint64_t bytes;
} Pruning;

static int note(void *context, const char *path)
{
    Pruning *pruning = context;
    TreeSize size = {0};
    AUTO_FD int entry = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    tree_measure(entry, ".", &size);
    tree_measure(entry, "key.annex/.", &size);
    json_begin(&pruning->json, NULL, '{');
    json_put_text(&pruning->json, "kind", pruning->kind);
    json_put_text(&pruning->json, "path", path);
    json_put_integer(&pruning->json, "size", (int64_t)size.bytes);
    json_end(&pruning->json, '}');
    pruning->bytes += size.bytes;
    return !pruning->dry;
}

/* The links from references to images that have gone. */
static void drop_names(Arena *arena)
{
    AUTO_FREE char *root = cordon_cache_root();
    if (!root)
        return;
    AUTO_DIR DIR *listing = tree_list(AT_FDCWD, path_join(arena, root, "image-names"));
    for (const struct dirent *entry; listing && (entry = tree_next(listing));)
        if (faccessat(dirfd(listing), entry->d_name, F_OK, 0) < 0 && errno == ENOENT)
            unlinkat(dirfd(listing), entry->d_name, 0);
}

/* The counts of compilations that go without, so that a build which failed is tried again. */
static void drop_waits(Arena *arena)
{
    AUTO_FREE char *root = cordon_cache_root();
    if (root)
        tree_remove(AT_FDCWD, path_join(arena, root, "prebuilt-due"));
}

static int show(const cJSON *data, bool quiet)
{
    int count = cJSON_GetArraySize(json_member(data, "entries"));
    if (!quiet)
        printf("%s %d %s, %.1f MiB\n", cJSON_IsTrue(json_member(data, "dry_run")) ? "would remove" : "removed", count,
               count == 1 ? "entry" : "entries", cJSON_GetNumberValue(json_member(data, "size")) / (1 << 20));
    return 0;
}

static int prune(Invocation *invocation, SandboxError *error)
{
    static const char *const kinds[] = {"images", "packages", "builds", "prebuilt", "machines", NULL};
    const char *unused = option_value(invocation, "--unused-for");
    const char *only = invocation->words.count ? invocation->words.items[0] : NULL;
    int64_t idle_ms = 0;
    if (unused)
        idle_ms = quantity_duration(unused);
    if (idle_ms < 0)
        return cordon_fail(error, CORDON_E_INVALID, 0, "--unused-for '%s' is not a duration, such as 168h", unused);
    if (only && !strings_contain(kinds, only))
        return cordon_fail(error, CORDON_E_INVALID, 0,
                           "there is no cache '%s', only `images`, `packages`, `builds`, `prebuilt` and `machines`",
                           only);
    Pruning pruning = {.dry = option_value(invocation, "--dry-run")};
    int status = 0;
    json_begin(&pruning.json, NULL, '{');
    json_begin(&pruning.json, "entries", '[');
    for (size_t i = 0; status == 0 && kinds[i]; i++) {
        pruning.kind = kinds[i];
        if (!only || text_equal(only, pruning.kind))
            status = cordon_cache_prune(pruning.kind, (idle_ms + 999) / 1000, note, &pruning, error);
    }
    json_end(&pruning.json, ']');
    json_put_integer(&pruning.json, "size", (int64_t)pruning.bytes);
    json_put_bool(&pruning.json, "dry_run", pruning.dry);
    json_end(&pruning.json, '}');
    AUTO_FREE char *text = json_finish(&pruning.json);
    if (!pruning.dry)
        drop_names(&invocation->arena);
    if (!pruning.dry && (!only || text_equal(only, "prebuilt")))
        drop_waits(&invocation->arena);
    if (status < 0)
        return -1;
    return print_data(invocation, TAKE(text), show, error);
}

static const Option options[] = {
    {"--unused-for", "168h", "only what no run has asked for in that time"},
    {"--dry-run", NULL, "only say what would be removed"},
    {0},
};

const Command prune_command = {
    .name = "prune",
    .summary = "remove the cached images, packages and builds that no sandbox is using",
    .usage = "cordon prune [OPTIONS] [images | packages | builds | prebuilt | machines]",
    .options = options,
    .topics = TOPIC_JSON,
    .most_words = 1,
    .run = prune,
};
